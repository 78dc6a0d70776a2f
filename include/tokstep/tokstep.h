/* tokstep: the kernels that a language model runs for every token. This header includes the rest.
 *
 * Every operation has the same three functions:
 *
 *     tks_topk_init(&args, sizeof args);          the struct's size, and every default
 *     tks_topk_workspace(device, &args, &bytes);  scratch needed; fails if the call would
 *     tks_topk(&exec, &args);                     queue the work
 *
 * An operation never allocates, synchronises or reads device memory from the host, so a graph can
 * capture it. Vulkan alone needs host memory, and time to compile on first use: see vulkan.h.
 * A refused call writes nothing. The library never prints, aborts or exits.
 */
#ifndef TOKSTEP_TOKSTEP_H
#define TOKSTEP_TOKSTEP_H

#include <tokstep/advance.h>
#include <tokstep/attention.h>
#include <tokstep/attention_stages.h>
#include <tokstep/base.h>
#include <tokstep/device.h>
#include <tokstep/experts.h>
#include <tokstep/floor.h>
#include <tokstep/gguf.h>
#include <tokstep/kv_cache.h>
#include <tokstep/matvec.h>
#include <tokstep/norm.h>
#include <tokstep/quantize.h>
#include <tokstep/rope.h>
#include <tokstep/route.h>
#include <tokstep/runtime.h>
#include <tokstep/sample.h>
#include <tokstep/score.h>
#include <tokstep/softmax.h>
#include <tokstep/topk.h>
#include <tokstep/vulkan.h>
#include <tokstep/weights.h>

#endif
