// CUDA 13's runtime API, as far as PyTorch calls it. These functions take the place of the wheel's
// own libcudart when the stand-in is in LD_PRELOAD.
#include <dlfcn.h>
#include <driver_types.h>

#include <algorithm>
#include <array>
#include <cstdio>
#include <cstring>

#include "tests/standins/cuda/gpus.h"
#include "tests/standins/machine.h"

using standin::Gpus;
using standin::Stream;

// NOLINTBEGIN(readability-identifier-naming)
struct CUevent_st {
  Stream::Mark mark;
};

namespace {

// The start of CUDA 13's cudaDeviceProp. The toolchain's header has CUDA 12's, which differs.
struct Properties {
  std::array<char, 256> name;
  std::array<char, 28> identity;
  size_t memory = standin::kGpuMemory;
  size_t shared_memory_per_block = 48 << 10;
  int registers_per_block = 64 << 10;
  int warp_size = 32;
  size_t pitch = 1 << 30;
  int threads_per_block = 1024;
  std::array<int, 3> block_shape = {1024, 1024, 64};
  std::array<int, 3> grid_shape = {1 << 30, 65535, 65535};
  size_t constant_memory = 64 << 10;
  int major = 9;
  int minor = 0;
  size_t texture_alignment = 512;
  size_t texture_pitch_alignment = 32;
  int processors = 132;
  std::array<int, 54> before_threads_per_processor;
  int threads_per_processor = 2048;
};

// As in CUDA, the first call starts the driver, and a thread that has chosen no GPU gets GPU 0.
cudaError_t Started(const auto& action) {
  const Gpus::State state = Gpus::Get().Start();
  if (state == Gpus::State::kNoneVisible) return cudaErrorNoDevice;
  if (state != Gpus::State::kStarted) return cudaErrorInitializationError;
  Gpus::Current() = std::max(Gpus::Current(), 0);
  action(Gpus::Get());
  return cudaSuccess;
}

template <typename T>
cudaError_t Answer(T* result, T value) {
  if (result != nullptr) *result = value;
  return cudaSuccess;
}

cudaError_t Allocate(void** address, size_t size, Gpus::Memory kind) {
  const cudaError_t error = Started([&](Gpus& gpus) { *address = gpus.Allocate(size, kind); });
  return error == cudaSuccess && *address == nullptr && size > 0 ? cudaErrorMemoryAllocation
                                                                 : error;
}

cudaError_t Query(const Stream::Mark& mark) {
  return mark.Reached() ? cudaSuccess : cudaErrorNotReady;
}

}  // namespace

extern "C" {

// Devices.

cudaError_t cudaDriverGetVersion(int* version) { return Answer(version, 13000); }

cudaError_t cudaGetDriverEntryPointByVersion(const char* name, void** function, unsigned, uint64_t,
                                             cudaDriverEntryPointQueryResult* result) {
  *function = dlsym(RTLD_DEFAULT, name);
  return Answer(result, *function == nullptr ? cudaDriverEntryPointSymbolNotFound
                                             : cudaDriverEntryPointSuccess);
}

cudaError_t cudaGetDeviceCount(int* count) {
  *count = 0;
  return Started([&](Gpus& gpus) { *count = static_cast<int>(gpus.visible().size()); });
}

cudaError_t cudaGetDevice(int* ordinal) {
  return Started([&](Gpus&) { *ordinal = Gpus::Current(); });
}

cudaError_t cudaSetDevice(int ordinal) {
  int count = 0;
  if (const cudaError_t error = cudaGetDeviceCount(&count)) return error;
  return ordinal < 0 || ordinal >= count ? cudaErrorInvalidDevice
                                         : Answer(&Gpus::Current(), ordinal);
}

cudaError_t cudaGetDeviceProperties(Properties* properties, int) {
  *properties = {};
  std::snprintf(properties->name.data(), properties->name.size(), "%s", standin::kGpuName);
  return cudaSuccess;
}

cudaError_t cudaDeviceGetAttribute(int* value, cudaDeviceAttr, int) { return Answer(value, 0); }

cudaError_t cudaOccupancyMaxActiveBlocksPerMultiprocessorWithFlags(int* blocks, const void*, int,
                                                                   size_t, unsigned) {
  return Answer(blocks, 1);
}

cudaError_t cudaDeviceSynchronize() {
  return Started([](Gpus& gpus) { gpus.Synchronize(); });
}

// Memory.

cudaError_t cudaMalloc(void** address, size_t size) {
  return Allocate(address, size, Gpus::Memory::kDevice);
}

cudaError_t cudaHostAlloc(void** address, size_t size, unsigned) {
  return Allocate(address, size, Gpus::Memory::kPinned);
}

cudaError_t cudaMallocHost(void** address, size_t size) { return cudaHostAlloc(address, size, 0); }

cudaError_t cudaFree(void* address) {
  return Started([&](Gpus& gpus) { gpus.Free(address); });
}

cudaError_t cudaFreeHost(void* address) { return cudaFree(address); }

cudaError_t cudaMemGetInfo(size_t* free, size_t* total) {
  *free = *total = standin::kGpuMemory;
  return cudaSuccess;
}

cudaError_t cudaPointerGetAttributes(cudaPointerAttributes* attributes, void* address) {
  constexpr std::array kTypes = {cudaMemoryTypeUnregistered, cudaMemoryTypeHost,
                                 cudaMemoryTypeDevice};
  return Started([&](Gpus& gpus) {
    *attributes = {kTypes[static_cast<int>(gpus.KindOf(address))], Gpus::Current(), address,
                   address};
  });
}

cudaError_t cudaMemcpyAsync(void* to, const void* from, size_t size, cudaMemcpyKind,
                            cudaStream_t stream) {
  return Started([&](Gpus& gpus) { gpus.Copy(to, from, size, gpus.Find(stream)); });
}

cudaError_t cudaMemcpy(void* to, const void* from, size_t size, cudaMemcpyKind) {
  return Started([&](Gpus& gpus) {
    gpus.Find(nullptr).End().Wait();
    std::memmove(to, from, size);
  });
}

cudaError_t cudaMemsetAsync(void* to, int value, size_t size, cudaStream_t stream) {
  return Started([&](Gpus& gpus) { gpus.Find(stream).Do([=] { std::memset(to, value, size); }); });
}

// Streams.

cudaError_t cudaDeviceGetStreamPriorityRange(int* lowest, int* highest) {
  Answer(lowest, 0);
  return Answer(highest, -5);
}

cudaError_t cudaStreamCreateWithFlags(cudaStream_t* stream, unsigned) {
  return Started([&](Gpus& gpus) { *stream = reinterpret_cast<cudaStream_t>(gpus.NewStream()); });
}

cudaError_t cudaStreamCreateWithPriority(cudaStream_t* stream, unsigned flags, int) {
  return cudaStreamCreateWithFlags(stream, flags);
}

cudaError_t cudaStreamGetPriority(cudaStream_t, int* priority) { return Answer(priority, 0); }

cudaError_t cudaStreamQuery(cudaStream_t stream) { return Query(Gpus::Get().Find(stream).End()); }

cudaError_t cudaStreamSynchronize(cudaStream_t stream) {
  return Started([&](Gpus& gpus) { gpus.Find(stream).End().Wait(); });
}

cudaError_t cudaStreamWaitEvent(cudaStream_t stream, cudaEvent_t event, unsigned) {
  return Started([&](Gpus& gpus) {
    if (!event->mark.Reached()) gpus.Find(stream).Queue([mark = event->mark] { mark.Wait(); });
  });
}

cudaError_t cudaLaunchHostFunc(cudaStream_t stream, cudaHostFn_t function, void* argument) {
  return Started([&](Gpus& gpus) { gpus.Find(stream).Queue([=] { function(argument); }); });
}

cudaError_t cudaStreamIsCapturing(cudaStream_t, cudaStreamCaptureStatus* status) {
  return Answer(status, cudaStreamCaptureStatusNone);
}

cudaError_t cudaStreamGetCaptureInfo(cudaStream_t stream, cudaStreamCaptureStatus* status, ...) {
  return cudaStreamIsCapturing(stream, status);
}

// Events.

cudaError_t cudaEventCreate(cudaEvent_t* event) { return Answer(event, new CUevent_st); }
cudaError_t cudaEventCreateWithFlags(cudaEvent_t* event, unsigned) {
  return cudaEventCreate(event);
}

cudaError_t cudaEventDestroy(cudaEvent_t event) {
  delete event;
  return cudaSuccess;
}

cudaError_t cudaEventRecord(cudaEvent_t event, cudaStream_t stream) {
  return Started([&](Gpus& gpus) { event->mark = gpus.Find(stream).End(); });
}

cudaError_t cudaEventRecordWithFlags(cudaEvent_t event, cudaStream_t stream, unsigned) {
  return cudaEventRecord(event, stream);
}

cudaError_t cudaEventQuery(cudaEvent_t event) { return Query(event->mark); }

cudaError_t cudaEventSynchronize(cudaEvent_t event) {
  return Started([&](Gpus&) { event->mark.Wait(); });
}

cudaError_t cudaEventElapsedTime(float* milliseconds, cudaEvent_t, cudaEvent_t) {
  return Answer(milliseconds, 0.0F);
}

}  // extern "C"
// NOLINTEND(readability-identifier-naming)
