// NVML, as far as torch and the driver's meter use it.
#include "mock.h"

#include <unistd.h>

enum { SUCCESS = 0, NO_PERMISSION = 4, INSUFFICIENT_SIZE = 7, DRIVER_NOT_LOADED = 9 };

struct process {
  unsigned pid;
  uint64_t bytes;
  unsigned gpu_instance, compute_instance;
};

static bool behaves_as(const char *name) {
  const char *chosen = getenv("MOCK_NVML");
  return chosen && !strcmp(chosen, name);
}

int nvmlInitWithFlags(void) { return behaves_as("absent") ? DRIVER_NOT_LOADED : SUCCESS; }

int nvmlDeviceGetCount_v2(unsigned *count) {
  *count = gpu_count();
  return SUCCESS;
}

int nvmlDeviceGetHandleByIndex_v2(unsigned gpu, uintptr_t *handle) {
  *handle = gpu + 1;
  return SUCCESS;
}

int nvmlDeviceGetComputeRunningProcesses_v3(uintptr_t handle, unsigned *count,
                                            struct process *processes) {
  if (behaves_as("mig")) return NO_PERMISSION;
  int gpu = handle - 1;
  unsigned room = *count;
  *count = mock_has_context(gpu);
  if (*count > room) return INSUFFICIENT_SIZE;
  unsigned pid = getpid() + behaves_as("container");  // there it gives the host's pids
  if (*count) *processes = (struct process){pid, bytes_of_this_process(gpu)};
  return SUCCESS;
}

// torch looks these up, and fails if one is missing.
SUCCEEDS(nvmlInit)
SUCCEEDS(nvmlInit_v2)
SUCCEEDS(nvmlShutdown)
SUCCEEDS(nvmlSystemGetCudaDriverVersion_v2)
SUCCEEDS(nvmlDeviceGetHandleByPciBusId_v2)
SUCCEEDS(nvmlDeviceGetNvLinkRemoteDeviceType)
SUCCEEDS(nvmlDeviceGetNvLinkRemotePciInfo_v2)

int nvmlDeviceGetComputeRunningProcesses(void *handle, unsigned *count) {
  *count = 0;  // torch asks only for the text of an out-of-memory error
  return SUCCESS;
}
