/* Calls of CUDA, cuBLAS and NVML that succeed and do nothing. No header of theirs is included, so
 * the arguments need not be spelled out. */
#include <string.h>

#define NOOP(name)                                                                                 \
  int name(void) {                                                                                 \
    return 0;                                                                                      \
  }

NOOP(cudaLaunchKernel)
NOOP(cudaLaunchKernelExC)
NOOP(cudaFuncSetAttribute)
NOOP(cudaMemset)
NOOP(cudaMemsetAsync)
NOOP(cudaMemcpyPeerAsync)
NOOP(cudaMemcpyToSymbol)
NOOP(cudaDeviceSynchronize)
NOOP(cudaStreamSynchronize)
NOOP(cudaStreamWaitEvent)
NOOP(cudaStreamDestroy)
NOOP(cudaEventRecord)
NOOP(cudaEventRecordWithFlags)
NOOP(cudaEventSynchronize)
NOOP(cudaEventDestroy)
NOOP(cudaHostRegister)
NOOP(cudaHostUnregister)
NOOP(cudaThreadExchangeStreamCaptureMode)
NOOP(cudaGraphDestroy)
NOOP(cudaGraphExecDestroy)
NOOP(cudaGraphLaunch)
NOOP(cuCtxSynchronize)
NOOP(cuDevicePrimaryCtxRelease_v2)
NOOP(cuStreamSynchronize)
NOOP(cuStreamDestroy_v2)
NOOP(cuEventRecord)
NOOP(cuEventSynchronize)
NOOP(cuEventDestroy_v2)
NOOP(cuMemMap)
NOOP(cuMemUnmap)
NOOP(cuMemSetAccess)
NOOP(cuMemAddressFree)
NOOP(cublasDestroy_v2)
NOOP(cublasSetStream_v2)
NOOP(cublasSetWorkspace_v2)
NOOP(cublasSetMathMode)
NOOP(cublasGetMathMode)
NOOP(cublasGetPointerMode_v2)
NOOP(cublasSetPointerMode_v2)
NOOP(cublasDotEx)
NOOP(cublasSgemm_v2)
NOOP(cublasSgemmEx)
NOOP(cublasSgemmStridedBatched)
NOOP(cublasSgemv_v2)
NOOP(cublasSdot_v2)
NOOP(cublasDgemm_v2)
NOOP(cublasDgemmStridedBatched)
NOOP(cublasDgemv_v2)
NOOP(cublasDdot_v2)
NOOP(cublasGemmEx)
NOOP(cublasGemmStridedBatchedEx)
NOOP(cublasLtMatmul)
NOOP(nvmlDeviceGetNvLinkRemoteDeviceType)
NOOP(nvmlDeviceGetNvLinkRemotePciInfo_v2)
NOOP(nvmlSystemGetCudaDriverVersion_v2)

int cublasCreate_v2(void **handle) {
  *handle = (void *)1;
  return 0;
}

int cublasLtMatmulAlgoGetHeuristic(void *handle, void *operation, void *a, void *b, void *c,
                                   void *d, void *preference, int wanted, void *results,
                                   int *found) {
  enum { RESULT_BYTES = 96 };
  memset(results, 0, RESULT_BYTES);
  *found = 1;
  return 0;
}
