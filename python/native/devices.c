#include "devices.h"

#include <pthread.h>
#include <stdio.h>
#include <string.h>

#include "capture.h"

enum { MAX_GPUS = 256, MAX_TIERS = 8 };

typedef struct open_device {
    PyObject *owner; /* a capsule that closes the device */
    tks_device *device;
} open_device;

static open_device cpu, gpus[MAX_GPUS];
static char cpu_name[TKS_DEVICE_NAME_BYTES] = "cpu";
static int64_t cpu_threads = TKS_ALL_THREADS;

/* Weights keep the instruction set that they were packed for, whatever is chosen later. */
static struct {
    char name[TKS_DEVICE_NAME_BYTES];
    open_device slot;
} tiers[MAX_TIERS];

/* OpenMP's threads do not survive a fork, and GNU's runtime would wait for them forever. */
static bool is_forked, cpu_predates_fork;

static void note_fork(void) { is_forked = cpu_predates_fork = true; }

bool devices_start(void) {
    if (pthread_atfork(NULL, NULL, note_fork) == 0) return true;
    PyErr_NoMemory();
    return false;
}

bool raise_status(tks_status status, const char *name) {
    const bool is_callers =
        status == TKS_INVALID_ARGUMENT || status == TKS_UNSUPPORTED || status == TKS_BAD_FILE;
    PyErr_Format(is_callers ? PyExc_ValueError : PyExc_RuntimeError, "%s%s%s", name ? name : "",
                 name ? ": " : "", tks_last_error());
    return false;
}

static void close_device(PyObject *owner) { tks_device_close(PyCapsule_GetPointer(owner, NULL)); }

static bool install(open_device *slot, tks_device *device) {
    PyObject *owner = PyCapsule_New(device, NULL, close_device), *old = slot->owner;
    if (!owner) {
        tks_device_close(device);
        return false;
    }
    *slot = (open_device){owner, device};
    Py_XDECREF(old);
    return true;
}

bool open_cpu(const char *name, int64_t threads, tks_device **device) {
    tks_device_options options;
    tks_device_options_init(&options, sizeof options);
    options.threads = is_forked ? 1 : threads;
    const tks_status status = tks_device_open(name, &options, device);
    return status == TKS_OK || raise_status(status, NULL);
}

bool choose_cpu(const char *name, int64_t threads) {
    tks_device *device = NULL;
    if (!open_cpu(name, threads, &device)) return false;
    if (name != cpu_name) snprintf(cpu_name, sizeof cpu_name, "%s", name);
    cpu_threads = threads, cpu_predates_fork = false;
    for (int i = 0; i < MAX_TIERS; i++) Py_CLEAR(tiers[i].slot.owner);
    return install(&cpu, device);
}

static bool open_gpu(int gpu, const char *argument) {
#ifndef TOKSTEP_WITH_CUDA
    PyErr_Format(PyExc_ValueError,
                 "%s is on cuda:%d, but this tokstep was built without CUDA; put nvcc on PATH and "
                 "install it again with --no-cache-dir",
                 argument, gpu);
    return false;
#else
    char name[TKS_DEVICE_NAME_BYTES];
    snprintf(name, sizeof name, "cuda:%d", gpu);
    tks_device *device = NULL;
    PyThreadState *thread = PyEval_SaveThread();
    const int mode = capture_relax();
    const tks_status status = tks_device_open(name, NULL, &device);
    capture_restore(mode);
    PyEval_RestoreThread(thread);
    if (status != TKS_OK) return raise_status(status, argument);
    if (!gpus[gpu].owner) return install(&gpus[gpu], device);
    tks_device_close(device); /* another thread was quicker */
    return true;
#endif
}

PyObject *device_take(int gpu, const char *name, const tks_device **device) {
    if (gpu < HOST || gpu >= MAX_GPUS)
        return PyErr_Format(PyExc_ValueError, "%s is on cuda:%d, but the limit is cuda:%d", name,
                            gpu, MAX_GPUS - 1);
    const open_device *slot = gpu == HOST ? &cpu : &gpus[gpu];
    if (gpu == HOST && (!cpu.owner || cpu_predates_fork) && !choose_cpu(cpu_name, TKS_ALL_THREADS))
        return NULL;
    if (gpu != HOST && !slot->owner && !open_gpu(gpu, name)) return NULL;
    *device = slot->device;
    return Py_NewRef(slot->owner);
}

PyObject *tier_take(const char *name, const tks_device **device) {
    if (cpu_predates_fork && !choose_cpu(cpu_name, TKS_ALL_THREADS)) return NULL;
    int i = 0;
    while (i < MAX_TIERS - 1 && tiers[i].slot.owner && strcmp(tiers[i].name, name) != 0) i++;
    if (!tiers[i].slot.owner || strcmp(tiers[i].name, name) != 0) {
        tks_device *opened = NULL;
        if (!open_cpu(name, cpu_threads, &opened) || !install(&tiers[i].slot, opened)) return NULL;
        snprintf(tiers[i].name, sizeof tiers[i].name, "%s", name);
    }
    *device = tiers[i].slot.device;
    return Py_NewRef(tiers[i].slot.owner);
}
