/* The only file that knows OpenMP. Without it, work is serial unless the caller brings a pool. */
#include <unistd.h>
#ifdef _OPENMP
#include <omp.h>
#endif

#include "core/device.h"

int tks_default_threads(const tks_device_options *options) {
    long threads = 1;
#ifdef _OPENMP
    threads = omp_get_max_threads();
#endif
    if (options->parallel_for) threads = sysconf(_SC_NPROCESSORS_ONLN);
    if (threads < 1) return 1;
    return threads < TKS_MAX_THREADS ? (int)threads : TKS_MAX_THREADS;
}

void tks_parallel(const tks_device *device, int64_t count, tks_task task, void *job) {
    if (count == 1 || device->info.processors == 1) {
        for (int64_t i = 0; i < count; i++) task(job, i);
    } else if (device->parallel_for) {
        device->parallel_for(device->pool, count, task, job);
    } else {
#ifdef _OPENMP
#pragma omp parallel for schedule(dynamic) num_threads(device->info.processors)
#endif
        for (int64_t i = 0; i < count; i++) task(job, i);
    }
}

void tks_parallel_on_host(int64_t count, tks_task task, void *job) {
    const tks_device host = {.info.processors = tks_default_threads(&(tks_device_options){0})};
    tks_parallel(&host, count, task, job);
}
