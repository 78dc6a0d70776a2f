/* A CUDA device works in the caller's context if there is one, and never changes which is current.
 * The driver is opened at run time, so this builds without the toolkit. */
#include <dlfcn.h>

#include "testing.h"

enum { POINTER_ATTRIBUTE_CONTEXT = 1 }; /* from cuda.h */

/* Each returns 0 for success. */
static struct {
    int (*create)(void **context, unsigned flags, int ordinal);
    int (*destroy)(void *context);
    int (*get_current)(void **context);
    int (*set_current)(void *context);
    int (*pointer_attribute)(void *value, int attribute, void *address);
} driver;

static void find(void *library, const char *name, void *function) {
    void *found = dlsym(library, name);
    if (!found) die("the CUDA driver lacks %s", name);
    memcpy(function, &found, sizeof found);
}

static void *current_context(void) {
    void *context = NULL;
    EXPECT(driver.get_current(&context) == 0);
    return context;
}

/* Runs a softmax, and returns the context that the device's memory belongs to. */
static void *context_used_by(const target *gpu) {
    void *before = current_context(), *owner = NULL;
    tks_buffer *buffer;
    must(tks_buffer_create(gpu->device, 4 * sizeof(float), &buffer));
    void *zeros = tks_buffer_address(buffer);
    const tks_softmax_args args = softmax_args(zeros, zeros, TKS_F32, 1, 4);
    float probability = 0;
    must(tks_softmax(&gpu->exec, &args));
    must(tks_buffer_read(&gpu->exec, buffer, 0, &probability, sizeof probability));
    EXPECT_NEAR(probability, 0.25);
    EXPECT(driver.pointer_attribute(&owner, POINTER_ATTRIBUTE_CONTEXT, zeros) == 0);
    tks_buffer_destroy(buffer);
    EXPECT(current_context() == before);
    return owner;
}

bool test_contexts(void) {
    if (on.info.backend != TKS_BACKEND_CUDA) return false;
    void *library = dlopen("libcuda.so.1", RTLD_NOW);
    if (!library) die("could not open the CUDA driver");
    find(library, "cuCtxCreate_v2", &driver.create);
    find(library, "cuCtxDestroy_v2", &driver.destroy);
    find(library, "cuCtxGetCurrent", &driver.get_current);
    find(library, "cuCtxSetCurrent", &driver.set_current);
    find(library, "cuPointerGetAttribute", &driver.pointer_attribute);

    EXPECT(current_context() == NULL);
    void *primary = context_used_by(&on), *own = NULL;
    const int ordinal = (int)strtol(on.info.name + strlen("cuda:"), NULL, 10);
    if (!EXPECT(driver.create(&own, 0, ordinal) == 0)) return true;
    EXPECT(primary != own && context_used_by(&on) == primary);

    target adopting = target_open(on.info.name, TKS_ALL_THREADS);
    EXPECT(current_context() == own && context_used_by(&adopting) == own);
    EXPECT(driver.set_current(NULL) == 0);
    EXPECT(context_used_by(&adopting) == own);
    target_close(&adopting);
    EXPECT(current_context() == NULL && driver.destroy(own) == 0);
    dlclose(library);
    return true;
}
