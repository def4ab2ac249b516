// The machine's GPUs, their contexts, and each thread's current GPU and last error.
#include "mock.h"

#include <dlfcn.h>
#include <unistd.h>

static __thread int current;
static __thread cudaError_t last_error;
static bool has_context[MOST_GPUS];

// Read at each call, so that a forked test can choose its machine before it starts CUDA.
static int setting(const char *name, int otherwise) {
  const char *text = getenv(name);
  return text ? atoi(text) : otherwise;
}

int gpu_count(void) { return setting("MOCK_GPUS", 1); }
size_t gpu_capacity(void) { return setting("MOCK_GPU_MIB", 16384) * MIB; }
int current_gpu(void) { return current; }
void start_context(void) { has_context[current] = true; }
bool mock_has_context(int gpu) { return has_context[gpu]; }
int fail_with(cudaError_t error) { return last_error = error; }

int new_handle(void **handle) {
  static uintptr_t latest;
  *handle = (void *)__sync_add_and_fetch(&latest, 16);
  return cudaSuccess;
}

int cudaPeekAtLastError(void) { return last_error; }

int cudaGetLastError(void) {
  cudaError_t error = last_error;
  last_error = cudaSuccess;
  return error;
}

int cudaGetDeviceCount(int *count) {
  static pid_t started_in;
  if (started_in && started_in != getpid())  // CUDA does not survive a fork
    return fail_with(cudaErrorInitializationError);
  started_in = getpid();
  *count = gpu_count();
  return cudaSuccess;
}

int cudaGetDevice(int *gpu) {
  *gpu = current;
  return cudaSuccess;
}

int cudaSetDevice(int gpu) {
  if (gpu >= gpu_count()) return fail_with(cudaErrorInvalidDevice);
  current = gpu;
  start_context();  // as it does since CUDA 12
  return cudaSuccess;
}

// The limits are those of an H100. Records are told from a real GPU's by the name.
int cudaGetDeviceProperties(struct cudaDeviceProp *properties, int gpu) {
  *properties = (struct cudaDeviceProp){
      .name = "Mock GPU",
      .totalGlobalMem = gpu_capacity(),
      .major = 9,
      .warpSize = 32,
      .multiProcessorCount = 132,
      .maxBlocksPerMultiProcessor = 32,
      .maxThreadsPerMultiProcessor = 2048,
      .maxThreadsPerBlock = 1024,
      .maxThreadsDim = {1024, 1024, 64},
      .maxGridSize = {INT32_MAX, 65535, 65535},
      .regsPerBlock = 65536,
      .regsPerMultiprocessor = 65536,
      .sharedMemPerBlock = 48 * 1024,
      .sharedMemPerBlockOptin = 227 * 1024,
      .sharedMemPerMultiprocessor = 228 * 1024,
  };
  return cudaSuccess;
}

int cudaGetDeviceProperties_v2(struct cudaDeviceProp *properties, int gpu) {  // CUDA 12's name
  return cudaGetDeviceProperties(properties, gpu);
}

int cudaDeviceGetAttribute(int *value, enum cudaDeviceAttr attribute, int gpu) {
  struct cudaDeviceProp properties;
  cudaGetDeviceProperties(&properties, gpu);
  switch (attribute) {
    case cudaDevAttrComputeCapabilityMajor: *value = properties.major; break;
    case cudaDevAttrComputeCapabilityMinor: *value = properties.minor; break;
    case cudaDevAttrMultiProcessorCount: *value = properties.multiProcessorCount; break;
    case cudaDevAttrMaxSharedMemoryPerBlock: *value = properties.sharedMemPerBlock; break;
    case cudaDevAttrMaxGridDimX: *value = properties.maxGridSize[0]; break;
    default: *value = 1;  // most others ask whether a feature is there
  }
  return cudaSuccess;
}

int cudaDeviceCanAccessPeer(int *can) {
  *can = false;
  return cudaSuccess;
}

int cudaRuntimeGetVersion(int *version) {
  *version = MOCK_CUDA_VERSION;
  return cudaSuccess;
}

int cudaDriverGetVersion(int *version) { return cudaRuntimeGetVersion(version); }

// The driver, which torch asks about contexts so as not to start one.

int cuDevicePrimaryCtxGetState(int gpu, unsigned *flags, int *is_active) {
  *flags = 0;
  *is_active = has_context[gpu];
  return cudaSuccess;
}

int cuCtxGetCurrent(void **context) {
  *context = has_context[current] ? &has_context[current] : NULL;
  return cudaSuccess;
}

static SUCCEEDS(any_other_driver_call)

int cudaGetDriverEntryPoint(const char *name, void **function, uint64_t flags, int *status) {
  void *ours = dlsym(RTLD_DEFAULT, name);
  *function = ours ? ours : any_other_driver_call;
  if (status) *status = cudaDriverEntryPointSuccess;
  return cudaSuccess;
}

int cudaGetDriverEntryPointByVersion(const char *name, void **function, unsigned version,
                                     uint64_t flags, int *status) {
  return cudaGetDriverEntryPoint(name, function, flags, status);
}
