// Kernels, streams, events, graphs and cuBLAS. All work is done at once, and does nothing.
#include "mock.h"

SUCCEEDS(__cudaPushCallConfiguration)
SUCCEEDS(__cudaPopCallConfiguration)
CREATES(__cudaGetKernel)
SUCCEEDS(__cudaLaunchKernel)
SUCCEEDS(cudaLaunchKernel)
SUCCEEDS(cudaLaunchKernelExC)
SUCCEEDS(cudaFuncSetAttribute)

int cudaFuncGetAttributes(struct cudaFuncAttributes *attributes) {
  *attributes = (struct cudaFuncAttributes){
      .maxThreadsPerBlock = 1024, .ptxVersion = 90, .binaryVersion = 90};
  return cudaSuccess;
}

int cudaOccupancyMaxActiveBlocksPerMultiprocessorWithFlags(int *blocks) {
  *blocks = 1;
  return cudaSuccess;
}

// Streams and events.

CREATES(cudaStreamCreate)
CREATES(cudaStreamCreateWithFlags)
CREATES(cudaStreamCreateWithPriority)
SUCCEEDS(cudaStreamDestroy)
SUCCEEDS(cudaStreamQuery)
SUCCEEDS(cudaStreamSynchronize)
SUCCEEDS(cudaStreamWaitEvent)
CREATES(cudaEventCreate)
CREATES(cudaEventCreateWithFlags)
SUCCEEDS(cudaEventDestroy)
SUCCEEDS(cudaEventQuery)
SUCCEEDS(cudaEventRecord)
SUCCEEDS(cudaEventRecordWithFlags)
SUCCEEDS(cudaEventSynchronize)

int cudaDeviceGetStreamPriorityRange(int *least, int *greatest) {
  *least = 0;
  *greatest = -5;
  return cudaSuccess;
}

int cudaEventElapsedTime(float *milliseconds) {
  *milliseconds = 0;
  return cudaSuccess;
}

int cudaIpcGetEventHandle(cudaIpcEventHandle_t *handle) {
  *handle = (cudaIpcEventHandle_t){0};
  return cudaSuccess;
}

// Graphs. One stream at a time can capture, which is all that torch's pools need to know.

static struct {
  void *stream, *graph;
} capture;

int cudaStreamBeginCapture(void *stream) {
  capture.stream = stream;
  return new_handle(&capture.graph);
}

int cudaStreamEndCapture(void *stream, void **graph) {
  capture.stream = NULL;
  *graph = capture.graph;
  return cudaSuccess;
}

int cudaStreamIsCapturing(void *stream, enum cudaStreamCaptureStatus *status) {
  bool is_capturing = stream && stream == capture.stream;
  *status = is_capturing ? cudaStreamCaptureStatusActive : cudaStreamCaptureStatusNone;
  return cudaSuccess;
}

int cudaStreamGetCaptureInfo(void *stream, enum cudaStreamCaptureStatus *status, uint64_t *id,
                             void **graph) {
  if (id) *id = (uintptr_t)capture.graph;
  if (graph) *graph = capture.graph;
  return cudaStreamIsCapturing(stream, status);
}

int cudaStreamGetCaptureInfo_v2(void *stream, enum cudaStreamCaptureStatus *status, uint64_t *id,
                                void **graph) {  // CUDA 12's name
  return cudaStreamGetCaptureInfo(stream, status, id, graph);
}

int cudaDeviceSynchronize(void) {
  start_context();
  return capture.stream ? fail_with(cudaErrorStreamCaptureUnsupported) : cudaSuccess;
}

int cudaGraphGetNodes(void *graph, void *nodes, size_t *count) {
  *count = 1;  // torch warns of an empty graph
  return cudaSuccess;
}

SUCCEEDS(cudaThreadExchangeStreamCaptureMode)
CREATES(cudaGraphInstantiate)
CREATES(cudaGraphInstantiateWithFlags)
SUCCEEDS(cudaGraphLaunch)
SUCCEEDS(cudaGraphDestroy)
SUCCEEDS(cudaGraphExecDestroy)
CREATES(cudaUserObjectCreate)
SUCCEEDS(cudaGraphRetainUserObject)
SUCCEEDS(cudaUserObjectRelease)

// cuBLAS. Its workspaces come from torch's allocator, so they are real.

CREATES(cublasCreate_v2)
SUCCEEDS(cublasDestroy_v2)
SUCCEEDS(cublasSetStream_v2)
SUCCEEDS(cublasSetWorkspace_v2)
SUCCEEDS(cublasGetMathMode)
SUCCEEDS(cublasSetMathMode)
SUCCEEDS(cublasGetPointerMode_v2)
SUCCEEDS(cublasSetPointerMode_v2)
SUCCEEDS(cublasSdot_v2)
SUCCEEDS(cublasSgemv_v2)
SUCCEEDS(cublasSgemm_v2)
SUCCEEDS(cublasSgemmEx)
SUCCEEDS(cublasSgemmStridedBatched)
SUCCEEDS(cublasGemmEx)
SUCCEEDS(cublasGemmStridedBatchedEx)
CREATES(cublasLtCreate)
CREATES(cublasLtMatmulDescCreate)
SUCCEEDS(cublasLtMatmulDescSetAttribute)
SUCCEEDS(cublasLtMatmulDescDestroy)
CREATES(cublasLtMatrixLayoutCreate)
SUCCEEDS(cublasLtMatrixLayoutSetAttribute)
SUCCEEDS(cublasLtMatrixLayoutDestroy)
CREATES(cublasLtMatmulPreferenceCreate)
SUCCEEDS(cublasLtMatmulPreferenceSetAttribute)
SUCCEEDS(cublasLtMatmulPreferenceDestroy)
SUCCEEDS(cublasLtMatmul)

int cublasLtMatmulAlgoGetHeuristic(void *handle, void *operation, void *a, void *b, void *c,
                                   void *d, void *preference, int wanted, void *algorithms,
                                   int *found) {
  *found = 1;
  return 0;
}
