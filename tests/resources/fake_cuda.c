/* Stands in for libcuda.so.1. Like the real one it reads the mask once, and does not survive a fork.
 *   FAKE_CUDA_LOG      a file that gets a line for each start: the process's id, and its mask or "all"
 *   FAKE_CUDA_VERSION  the newest CUDA that it supports (13000)
 */
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

enum { OK = 0, NOT_INITIALIZED = 3, NO_DEVICE = 100 };

static pid_t started_by;
static int outcome;

int cuInit(unsigned flags) {
    if (!started_by) {
        const char *mask = getenv("CUDA_VISIBLE_DEVICES"), *path = getenv("FAKE_CUDA_LOG");
        FILE *log = path ? fopen(path, "a") : NULL;
        if (log) {
            fprintf(log, "%d:%s\n", getpid(), mask ? mask : "all");
            fclose(log);
        }
        started_by = getpid();
        outcome = mask && !*mask ? NO_DEVICE : OK;
    }
    return outcome || started_by == getpid() ? outcome : NOT_INITIALIZED;
}

int cuDeviceGetCount(int *count) {
    *count = 1;
    return started_by == getpid() && outcome == OK ? OK : NOT_INITIALIZED;
}

int cuDriverGetVersion(int *version) {
    *version = getenv("FAKE_CUDA_VERSION") ? atoi(getenv("FAKE_CUDA_VERSION")) : 13000;
    return OK;
}
