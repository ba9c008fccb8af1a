// Calls that succeed and do nothing, above all the launches of kernels and of cuBLAS's matrix
// products. A C function may ignore its arguments, so no header is needed.
#define DOES_NOTHING(name) \
  extern "C" int name() { return 0; }

// NOLINTBEGIN(readability-identifier-naming, bugprone-reserved-identifier)
DOES_NOTHING(__cudaGetKernel)
DOES_NOTHING(__cudaLaunchKernel)
DOES_NOTHING(__cudaPopCallConfiguration)
DOES_NOTHING(__cudaPushCallConfiguration)
DOES_NOTHING(cudaFuncSetAttribute)
DOES_NOTHING(cudaGetLastError)
DOES_NOTHING(cudaLaunchKernel)
DOES_NOTHING(cudaLaunchKernelExC)
DOES_NOTHING(cudaPeekAtLastError)
DOES_NOTHING(cudaStreamDestroy)
DOES_NOTHING(cudaThreadExchangeStreamCaptureMode)

DOES_NOTHING(cublasCreate_v2)
DOES_NOTHING(cublasDestroy_v2)
DOES_NOTHING(cublasGemmEx)
DOES_NOTHING(cublasGemmStridedBatchedEx)
DOES_NOTHING(cublasGetPointerMode_v2)
DOES_NOTHING(cublasLtCreate)
DOES_NOTHING(cublasLtDestroy)
DOES_NOTHING(cublasLtMatmul)
DOES_NOTHING(cublasSdot_v2)
DOES_NOTHING(cublasSetMathMode)
DOES_NOTHING(cublasSetPointerMode_v2)
DOES_NOTHING(cublasSetStream_v2)
DOES_NOTHING(cublasSetWorkspace_v2)
DOES_NOTHING(cublasSgemm_v2)
DOES_NOTHING(cublasSgemmStridedBatched)
DOES_NOTHING(cublasSgemv_v2)

extern "C" int cublasLtMatmulAlgoGetHeuristic(void*, void*, void*, void*, void*, void*, void*, int,
                                              void*, int* algorithms_found) {
  *algorithms_found = 1;
  return 0;
}
// NOLINTEND(readability-identifier-naming, bugprone-reserved-identifier)
