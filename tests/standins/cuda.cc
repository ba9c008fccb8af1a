// A libcuda.so.1 with $STANDIN_GPUS GPUs of 1 GiB, whose memory is the host's and whose streams
// finish at once, unless $STANDIN_STUCK_STREAM is set.
#include <cuda.h>

#include <bit>
#include <cstdio>
#include <cstdlib>
#include <cstring>

namespace {

constexpr int kHighestPriority = -5;
thread_local CUcontext current = nullptr;
bool started = false;

char* Pointer(CUdeviceptr address) { return std::bit_cast<char*>(address); }
CUresult NeedContext() { return current == nullptr ? CUDA_ERROR_INVALID_CONTEXT : CUDA_SUCCESS; }

}  // namespace

// NOLINTBEGIN(readability-identifier-naming)
CUresult cuDeviceGetCount(int* count) {
  if (!started) return CUDA_ERROR_NOT_INITIALIZED;
  const char* text = std::getenv("STANDIN_GPUS");
  *count = text == nullptr ? 0 : static_cast<int>(std::strtol(text, nullptr, 10));
  return CUDA_SUCCESS;
}

CUresult cuInit(unsigned) {
  started = true;
  int count = 0;
  cuDeviceGetCount(&count);
  return count == 0 ? CUDA_ERROR_NO_DEVICE : CUDA_SUCCESS;
}

CUresult cuGetErrorString(CUresult, const char** text) {
  *text = "stand-in error";
  return CUDA_SUCCESS;
}
CUresult cuDeviceGet(CUdevice* device, int ordinal) {
  *device = ordinal;
  return CUDA_SUCCESS;
}
CUresult cuDeviceGetName(char* name, int size, CUdevice) {
  std::snprintf(name, size, "Stand-in GPU");
  return CUDA_SUCCESS;
}
CUresult cuDeviceTotalMem(size_t* size, CUdevice) {
  *size = 1 << 30;
  return CUDA_SUCCESS;
}
CUresult cuDevicePrimaryCtxRetain(CUcontext* context, CUdevice device) {
  *context = std::bit_cast<CUcontext>(intptr_t{device} + 1);
  return CUDA_SUCCESS;
}
CUresult cuCtxSetCurrent(CUcontext context) {
  current = context;
  return CUDA_SUCCESS;
}
CUresult cuCtxGetCurrent(CUcontext* context) {
  *context = current;
  return CUDA_SUCCESS;
}

CUresult cuCtxGetStreamPriorityRange(int* lowest, int* highest) {
  *lowest = 0;
  *highest = kHighestPriority;
  return NeedContext();
}

CUresult cuStreamCreateWithPriority(CUstream* stream, unsigned, int priority) {
  *stream = std::bit_cast<CUstream>(intptr_t{1});
  return priority == kHighestPriority ? NeedContext() : CUDA_ERROR_INVALID_VALUE;
}

CUresult cuStreamDestroy(CUstream) { return CUDA_SUCCESS; }
CUresult cuStreamQuery(CUstream) {
  return std::getenv("STANDIN_STUCK_STREAM") == nullptr ? NeedContext() : CUDA_ERROR_NOT_READY;
}
CUresult cuMemAlloc(CUdeviceptr* address, size_t size) {
  *address = std::bit_cast<CUdeviceptr>(std::malloc(size));
  return NeedContext();
}
CUresult cuMemFree(CUdeviceptr address) {
  std::free(Pointer(address));
  return NeedContext();
}
CUresult cuMemcpyAsync(CUdeviceptr to, CUdeviceptr from, size_t size, CUstream) {
  std::memmove(Pointer(to), Pointer(from), size);
  return NeedContext();
}

CUresult cuMemcpy2DAsync(const CUDA_MEMCPY2D* copy, CUstream) {
  for (size_t row = 0; row < copy->Height; ++row) {
    std::memcpy(Pointer(copy->dstDevice + (row * copy->dstPitch)),
                Pointer(copy->srcDevice + (row * copy->srcPitch)), copy->WidthInBytes);
  }
  return NeedContext();
}
// NOLINTEND(readability-identifier-naming)
