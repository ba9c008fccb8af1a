// CUDA's driver API, as far as libptlaunch, PyTorch and the stand-in NCCL call it.
#include <cuda.h>

#include <bit>
#include <cstdio>
#include <cstring>

#include "tests/standins/cuda/gpus.h"
#include "tests/standins/machine.h"

namespace {

using standin::Gpus;

constexpr int kHighestPriority = -5;

char* Pointer(CUdeviceptr address) { return std::bit_cast<char*>(address); }

CUresult ResultOf(Gpus::State state) {
  if (state == Gpus::State::kStarted) return CUDA_SUCCESS;
  if (state == Gpus::State::kNoneVisible) return CUDA_ERROR_NO_DEVICE;
  return state == Gpus::State::kBroken ? CUDA_ERROR_UNKNOWN : CUDA_ERROR_NOT_INITIALIZED;
}

// Runs `action` if the calling thread has selected a GPU.
CUresult InContext(const auto& action) {
  if (Gpus::Current() < 0) return CUDA_ERROR_INVALID_CONTEXT;
  action(Gpus::Get());
  return CUDA_SUCCESS;
}

}  // namespace

// NOLINTBEGIN(readability-identifier-naming)
CUresult cuInit(unsigned) { return ResultOf(Gpus::Get().Start()); }

CUresult cuDriverGetVersion(int* version) {
  *version = 13000;
  return CUDA_SUCCESS;
}

CUresult cuGetErrorString(CUresult, const char** text) {
  *text = "stand-in error";
  return CUDA_SUCCESS;
}

CUresult cuDeviceGetCount(int* count) {
  *count = static_cast<int>(Gpus::Get().visible().size());
  return ResultOf(Gpus::Get().state());
}

CUresult cuDeviceGet(CUdevice* device, int ordinal) {
  *device = ordinal;
  return CUDA_SUCCESS;
}

CUresult cuDeviceGetName(char* name, int size, CUdevice) {
  std::snprintf(name, size, "%s", standin::kGpuName);
  return CUDA_SUCCESS;
}

CUresult cuDeviceTotalMem(size_t* size, CUdevice) {
  *size = standin::kGpuMemory;
  return CUDA_SUCCESS;
}

CUresult cuDeviceGetAttribute(int* value, CUdevice_attribute attribute, CUdevice device) {
  *value = attribute == CU_DEVICE_ATTRIBUTE_PCI_BUS_ID
               ? standin::PciBus(Gpus::Get().visible()[device])
               : 0;
  return CUDA_SUCCESS;
}

// A context's handle is its GPU's ordinal plus 1.
CUresult cuDevicePrimaryCtxRetain(CUcontext* context, CUdevice device) {
  *context = std::bit_cast<CUcontext>(intptr_t{device} + 1);
  return CUDA_SUCCESS;
}

CUresult cuDevicePrimaryCtxGetState(CUdevice, unsigned* flags, int* active) {
  *flags = 0;
  *active = 1;
  return CUDA_SUCCESS;
}

CUresult cuCtxSetCurrent(CUcontext context) {
  Gpus::Current() = static_cast<int>(std::bit_cast<intptr_t>(context) - 1);
  return CUDA_SUCCESS;
}

CUresult cuCtxGetCurrent(CUcontext* context) {
  return cuDevicePrimaryCtxRetain(context, Gpus::Current());
}

CUresult cuCtxGetDevice(CUdevice* device) {
  return InContext([&](Gpus&) { *device = Gpus::Current(); });
}

CUresult cuCtxGetStreamPriorityRange(int* lowest, int* highest) {
  return InContext([&](Gpus&) {
    *lowest = 0;
    *highest = kHighestPriority;
  });
}

// Only libptlaunch calls this, and it promises the highest priority.
CUresult cuStreamCreateWithPriority(CUstream* stream, unsigned, int priority) {
  if (priority != kHighestPriority) return CUDA_ERROR_INVALID_VALUE;
  return InContext([&](Gpus& gpus) { *stream = reinterpret_cast<CUstream>(gpus.NewStream()); });
}

CUresult cuStreamDestroy(CUstream) { return CUDA_SUCCESS; }

CUresult cuStreamQuery(CUstream stream) {
  if (Gpus::Current() < 0) return CUDA_ERROR_INVALID_CONTEXT;
  return Gpus::Get().Find(stream).End().Reached() ? CUDA_SUCCESS : CUDA_ERROR_NOT_READY;
}

CUresult cuLaunchHostFunc(CUstream stream, CUhostFn function, void* argument) {
  Gpus::Get().Find(stream).Queue([=] { function(argument); });
  return CUDA_SUCCESS;
}

CUresult cuMemAlloc(CUdeviceptr* address, size_t size) {
  if (Gpus::Current() < 0) return CUDA_ERROR_INVALID_CONTEXT;
  *address = std::bit_cast<CUdeviceptr>(Gpus::Get().Allocate(size, Gpus::Memory::kDevice));
  return *address == 0 ? CUDA_ERROR_OUT_OF_MEMORY : CUDA_SUCCESS;
}

CUresult cuMemFree(CUdeviceptr address) {
  return InContext([&](Gpus& gpus) { gpus.Free(Pointer(address)); });
}

CUresult cuMemHostRegister(void* address, size_t size, unsigned) {
  if (Gpus::Get().KindOf(address) == Gpus::Memory::kPinned)
    return CUDA_ERROR_HOST_MEMORY_ALREADY_REGISTERED;
  return InContext([&](Gpus& gpus) { gpus.Pin(address, size); });
}

CUresult cuMemHostUnregister(void* address) {
  return InContext([&](Gpus& gpus) { gpus.Unpin(address); });
}

CUresult cuMemcpyAsync(CUdeviceptr to, CUdeviceptr from, size_t size, CUstream stream) {
  return InContext(
      [&](Gpus& gpus) { gpus.Copy(Pointer(to), Pointer(from), size, gpus.Find(stream)); });
}

CUresult cuMemcpy2DAsync(const CUDA_MEMCPY2D* rows, CUstream stream) {
  return InContext([&](Gpus& gpus) {
    gpus.Find(stream).Do([copy = *rows] {
      for (size_t row = 0; row < copy.Height; ++row) {
        std::memcpy(Pointer(copy.dstDevice + (row * copy.dstPitch)),
                    Pointer(copy.srcDevice + (row * copy.srcPitch)), copy.WidthInBytes);
      }
    });
  });
}
// NOLINTEND(readability-identifier-naming)
