/* A stand-in for NVIDIA's libnvidia-ml.so.1, for the real pynvml to load. It has two cards, listed
 * in the opposite order from gpu_plugin.c's devices, so that mapping by index goes wrong.
 *
 *   FAKE_NVML_INIT       the code that initialising returns (default 0, success)
 *   FAKE_NVML_PID        the process id that it reports (default: the caller's)
 *   FAKE_NVML_FOOTPRINT  that process's bytes on each card; -1 is WSL's "not available"
 *   FAKE_NVML_MIG        1 for cards that are split into MIG instances
 */
#include <stdio.h>
#include <stdlib.h>
#include <strings.h>
#include <unistd.h>

typedef unsigned long long Bytes;
enum { SUCCESS = 0, NOT_FOUND = 6, INSUFFICIENT_SIZE = 7, VERSION_MISMATCH = 25 };

typedef struct { const char *name, *bus_id; Bytes total; } Card;
typedef struct { unsigned version; Bytes total, reserved, free, used; } Memory;
typedef struct { unsigned pid; Bytes used; unsigned gpu_instance, compute_instance; } Process;

static const Card CARDS[] = {
    {"Second Card", "0000:5e:00.0", 24000000000},
    {"First Card", "0000:3b:00.0", 16000000000},
};
static const unsigned CARD_COUNT = sizeof CARDS / sizeof *CARDS;
static const Bytes RESERVED = 400000000, OTHER_TENANTS = 3000000000;

static long long setting(const char *name, long long fallback) {
    const char *value = getenv(name);
    return value ? atoll(value) : fallback;
}

static Bytes footprint(void) { return setting("FAKE_NVML_FOOTPRINT", 1000000000); }

int nvmlInitWithFlags(unsigned flags) { return setting("FAKE_NVML_INIT", SUCCESS); }

const char *nvmlErrorString(int code) { return "an error of the stand-in driver"; }

int nvmlDeviceGetCount_v2(unsigned *count) {
    *count = CARD_COUNT;
    return SUCCESS;
}

int nvmlDeviceGetHandleByIndex_v2(unsigned index, const Card **card) {
    *card = &CARDS[index];
    return SUCCESS;
}

int nvmlDeviceGetHandleByPciBusId_v2(const char *bus_id, const Card **card) {
    for (unsigned index = 0; index < CARD_COUNT; index++) {
        if (strcasecmp(bus_id, CARDS[index].bus_id) == 0) {
            return nvmlDeviceGetHandleByIndex_v2(index, card);
        }
    }
    return NOT_FOUND;
}

int nvmlDeviceGetName(const Card *card, char *name, unsigned room) {
    snprintf(name, room, "%s", card->name);
    return SUCCESS;
}

int nvmlDeviceGetMigMode(const Card *card, unsigned *current, unsigned *pending) {
    *current = *pending = setting("FAKE_NVML_MIG", 0);
    return SUCCESS;
}

int nvmlDeviceGetMemoryInfo_v2(const Card *card, Memory *memory) {
    if (memory->version != (sizeof(Memory) | 2u << 24)) return VERSION_MISMATCH;
    memory->total = card->total;
    memory->reserved = RESERVED;
    memory->used = footprint() + OTHER_TENANTS;
    memory->free = memory->total - memory->reserved - memory->used;
    return SUCCESS;
}

int nvmlDeviceGetComputeRunningProcesses_v3(const Card *card, unsigned *count, Process *processes) {
    int fits = processes && *count >= 1;
    *count = 1;
    if (!fits) return INSUFFICIENT_SIZE;
    processes[0] = (Process){setting("FAKE_NVML_PID", getpid()), footprint(), ~0u, ~0u};
    return SUCCESS;
}
