#include "lib/worker/device.h"

#include <algorithm>
#include <array>
#include <bit>
#include <format>

#include "lib/worker/shared_library.h"

namespace ptlaunch::worker {
namespace {

constexpr const char* kLibrary = "libcuda.so.1";

class Driver {
  void* library_ = dlopen(kLibrary, RTLD_NOW | RTLD_LOCAL);

 public:
  PTLAUNCH_LOADED(init, cuInit);
  PTLAUNCH_LOADED(error_string, cuGetErrorString);
  PTLAUNCH_LOADED(count, cuDeviceGetCount);
  PTLAUNCH_LOADED(get, cuDeviceGet);
  PTLAUNCH_LOADED(name, cuDeviceGetName);
  PTLAUNCH_LOADED(total_memory, cuDeviceTotalMem);
  PTLAUNCH_LOADED(retain, cuDevicePrimaryCtxRetain);
  PTLAUNCH_LOADED(set_current, cuCtxSetCurrent);
  PTLAUNCH_LOADED(priorities, cuCtxGetStreamPriorityRange);
  PTLAUNCH_LOADED(create_stream, cuStreamCreateWithPriority);
  PTLAUNCH_LOADED(destroy_stream, cuStreamDestroy);
  PTLAUNCH_LOADED(query_stream, cuStreamQuery);
  PTLAUNCH_LOADED(allocate, cuMemAlloc);
  PTLAUNCH_LOADED(free, cuMemFree);
  PTLAUNCH_LOADED(copy, cuMemcpyAsync);
  PTLAUNCH_LOADED(copy_2d, cuMemcpy2DAsync);
};

const Driver& Cuda() {
  static const Driver driver;
  return driver;
}

void Check(CUresult code, std::string_view action) {
  if (code == CUDA_SUCCESS) return;
  const char* text = nullptr;
  Cuda().error_string(code, &text);
  throw Error(std::format("CUDA cannot {}: {} (code {})", action, text == nullptr ? "error" : text,
                          static_cast<int>(code)));
}

CUdeviceptr Address(const void* pointer) { return std::bit_cast<CUdeviceptr>(pointer); }

}  // namespace

std::unique_ptr<Device> Device::Select(const Settings& settings, std::string& why_none) {
  why_none = "the context was made with device=none";
  if (!settings.use_device) return nullptr;
  int count = 0;
  why_none = "there is no NVIDIA driver (libcuda.so.1)";
  if (dlopen(kLibrary, RTLD_NOW | RTLD_LOCAL) != nullptr) {
    const CUresult code = Cuda().init(0);
    if (code != CUDA_ERROR_STUB_LIBRARY) why_none = "CUDA shows no GPU; check CUDA_VISIBLE_DEVICES";
    if (code != CUDA_ERROR_STUB_LIBRARY && code != CUDA_ERROR_NO_DEVICE) {
      Check(code, "start");
      Check(Cuda().count(&count), "count the GPUs");
    }
  }
  if (settings.device && *settings.device >= count) {
    throw Error(std::format("device={}: {}", *settings.device,
                            count == 0 ? why_none : std::format("CUDA shows {} GPUs", count)));
  }
  if (count == 0) return nullptr;
  return std::make_unique<Device>(settings.device.value_or(settings.local_rank % count),
                                  settings.memory_fraction);
}

// The primary context is never released, since the program's own allocations live in it.
Device::Device(int ordinal, double memory_fraction) : ordinal_(ordinal) {
  Check(Cuda().get(&handle_, ordinal), "find the GPU");
  Check(Cuda().retain(&context_, handle_), "open the GPU");
  MakeCurrent();
  std::array<char, 256> name{};
  Check(Cuda().name(name.data(), name.size(), handle_), "name the GPU");
  name_ = name.data();
  size_t total = 0;
  Check(Cuda().total_memory(&total, handle_), "measure the GPU's memory");
  budget_ = static_cast<size_t>(static_cast<double>(total) * memory_fraction);
  int lowest = 0;
  int highest = 0;
  Check(Cuda().priorities(&lowest, &highest), "list stream priorities");
  Check(Cuda().create_stream(&stream_, CU_STREAM_NON_BLOCKING, highest), "make a stream");
}

void Device::MakeCurrent() const { Check(Cuda().set_current(context_), "select the GPU"); }

std::function<void()> Device::Selecting(std::function<void()> call) const {
  return [context = context_, call = std::move(call)] {
    Check(Cuda().set_current(context), "select the GPU");
    call();
  };
}

// A caller that has spent its time on an abort can still clean up, so `call` gets at least 1 s.
void Device::Await(std::string_view action, std::function<CUresult()> call,
                   Deadline deadline) const {
  MakeCurrent();
  std::future<void> done =
      CallOnNewThread(Selecting([action, call = std::move(call)] { Check(call(), action); }));
  deadline = std::max(deadline, Clock::now() + std::chrono::seconds(1));
  if (done.wait_until(deadline) != std::future_status::ready)
    throw Error(std::format("CUDA cannot {}: timed out waiting for the GPU's work", action));
  done.get();
}

void* Device::Allocate(size_t size, Deadline deadline) {
  const std::scoped_lock lock(mutex_);
  if (size > budget_ - used_) {
    throw Error(
        std::format("{} bytes do not fit: {} of the CUDA_MEMORY_FRACTION budget of {} are in use",
                    size, used_, budget_));
  }
  if (size == 0) return nullptr;
  const auto address = std::make_shared<CUdeviceptr>();
  Await("allocate", [=] { return Cuda().allocate(address.get(), size); }, deadline);
  used_ += size;
  allocations_[*address] = size;
  return std::bit_cast<void*>(*address);
}

void Device::Free(void* memory, Deadline deadline) {
  if (memory == nullptr) return;
  const std::scoped_lock lock(mutex_);
  const auto allocation = allocations_.find(Address(memory));
  if (allocation == allocations_.end())
    throw Error("this memory is not from this context, or was freed before");
  if (keeps_memory_ || !StreamIsIdle())
    throw Error("this memory stays allocated, because stuck work may still use it");
  used_ -= allocation->second;
  allocations_.erase(allocation);
  Await("free", [=] { return Cuda().free(Address(memory)); }, deadline);
}

void Device::Close(Deadline deadline) {
  while (!allocations_.empty()) Free(std::bit_cast<void*>(allocations_.begin()->first), deadline);
  Await("destroy a stream", std::bind_front(Cuda().destroy_stream, stream_), deadline);
}

bool Device::StreamIsIdle() const {
  MakeCurrent();
  const CUresult code = Cuda().query_stream(stream_);
  if (code != CUDA_ERROR_NOT_READY) Check(code, "finish the stream's work");
  return code == CUDA_SUCCESS;
}

void QueueCopy(CUstream stream, void* to, const void* from, size_t size) {
  Check(Cuda().copy(Address(to), Address(from), size, stream), "copy");
}

void QueueCopyOfRows(CUstream stream, void* to, size_t to_pitch, const void* from, size_t row_size,
                     size_t rows) {
  const CUDA_MEMCPY2D copy{
      .srcMemoryType = CU_MEMORYTYPE_DEVICE,
      .srcDevice = Address(from),
      .srcPitch = row_size,
      .dstMemoryType = CU_MEMORYTYPE_DEVICE,
      .dstDevice = Address(to),
      .dstPitch = to_pitch,
      .WidthInBytes = row_size,
      .Height = rows,
  };
  Check(Cuda().copy_2d(&copy, stream), "copy");
}

}  // namespace ptlaunch::worker
