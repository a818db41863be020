/* Stands in for libnvidia-ml.so.1. Variables set what it reports:
 *   FAKE_GPUS        how many devices (2)       FAKE_INIT_ERROR  the code that initialising returns
 *   FAKE_LOST        the index of a lost one    FAKE_MIG         the index of one that is split in two
 *   FAKE_OTHER       the index of a T4 among the A100s, which does not tell its utilization
 *   FAKE_HANG_FILE   a file that, while it exists, hangs the question for utilization
 *   FAKE_BUSY_FILE   a file that lists the indexes on which a stranger computes
 */
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

enum { OK = 0, INVALID_ARGUMENT = 2, NOT_SUPPORTED = 3, NOT_FOUND = 6, INSUFFICIENT_SIZE = 7, GPU_IS_LOST = 15 };
enum { FIRST_GPU = 1, FIRST_INSTANCE = 1000 };

struct process { unsigned pid; uint64_t memory; unsigned gpu_instance, compute_instance; };
struct utilization { unsigned gpu, memory; };
struct memory { uint64_t total, free, used; };

static int setting(const char *name, int otherwise) {
    const char *text = getenv(name);
    return text ? atoi(text) : otherwise;
}

static int is(const char *name, uintptr_t device) { return setting(name, -1) == (int)(device - FIRST_GPU); }

int nvmlInitWithFlags(unsigned flags) { return setting("FAKE_INIT_ERROR", OK); }
int nvmlShutdown(void) { return OK; }
const char *nvmlErrorString(int code) { return "a fake error"; }

int nvmlDeviceGetCount_v2(unsigned *count) {
    *count = setting("FAKE_GPUS", 2);
    return OK;
}

int nvmlDeviceGetHandleByIndex_v2(unsigned index, uintptr_t *device) {
    *device = FIRST_GPU + index;
    if (is("FAKE_LOST", *device)) return GPU_IS_LOST;
    return (int)index < setting("FAKE_GPUS", 2) ? OK : INVALID_ARGUMENT;
}

int nvmlDeviceGetName(uintptr_t device, char *name, unsigned size) {
    snprintf(name, size, "%s", is("FAKE_OTHER", device) ? "Tesla T4" : "NVIDIA A100-SXM4-80GB");
    return OK;
}

int nvmlDeviceGetUUID(uintptr_t device, char *uuid, unsigned size) {
    if (device >= FIRST_INSTANCE) snprintf(uuid, size, "MIG-%d-feed", (int)(device - FIRST_INSTANCE));
    else snprintf(uuid, size, "GPU-a%d-beef", (int)(device - FIRST_GPU));
    return OK;
}

int nvmlDeviceGetMigMode(uintptr_t device, unsigned *current, unsigned *pending) {
    *current = *pending = is("FAKE_MIG", device);
    return OK;
}

int nvmlDeviceGetMaxMigDeviceCount(uintptr_t device, unsigned *count) {
    *count = 7;
    return OK;
}

int nvmlDeviceGetMigDeviceHandleByIndex(uintptr_t device, unsigned slot, uintptr_t *instance) {
    *instance = FIRST_INSTANCE + slot;
    return slot < 2 ? OK : NOT_FOUND;
}

int nvmlDeviceGetComputeRunningProcesses_v3(uintptr_t device, unsigned *count, struct process *processes) {
    char busy[64] = "";
    FILE *file = getenv("FAKE_BUSY_FILE") ? fopen(getenv("FAKE_BUSY_FILE"), "r") : NULL;
    if (file) {
        fread(busy, 1, sizeof busy - 1, file);
        fclose(file);
    }
    *count = strchr(busy, '0' + (int)(device - FIRST_GPU)) != NULL;
    if (*count && !processes) return INSUFFICIENT_SIZE;
    if (*count) processes[0] = (struct process){.pid = 1};
    return OK;
}

int nvmlDeviceGetUtilizationRates(uintptr_t device, struct utilization *rates) {
    while (getenv("FAKE_HANG_FILE") && access(getenv("FAKE_HANG_FILE"), F_OK) == 0) usleep(10000);
    if (is("FAKE_OTHER", device)) return NOT_SUPPORTED;
    *rates = (struct utilization){.gpu = 25 * device};
    return OK;
}

int nvmlDeviceGetMemoryInfo(uintptr_t device, struct memory *memory) {
    *memory = (struct memory){.total = 80ull << 30, .used = (uint64_t)device << 30};
    return OK;
}
