#include "lib/worker/device.h"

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

Device::~Device() {
  Cuda().set_current(context_);
  for (const auto& [address, size] : allocations_) Cuda().free(address);
  Cuda().destroy_stream(stream_);
}

void Device::MakeCurrent() const { Check(Cuda().set_current(context_), "select the GPU"); }

std::function<void()> Device::Selector() const {
  return [context = context_] { Check(Cuda().set_current(context), "select the GPU"); };
}

void* Device::Allocate(size_t size) {
  const std::scoped_lock lock(mutex_);
  if (size > budget_ - used_) {
    throw Error(
        std::format("{} bytes do not fit: {} of the CUDA_MEMORY_FRACTION budget of {} are in use",
                    size, used_, budget_));
  }
  if (size == 0) return nullptr;
  MakeCurrent();
  CUdeviceptr address = 0;
  Check(Cuda().allocate(&address, size), "allocate");
  used_ += size;
  allocations_[address] = size;
  return std::bit_cast<void*>(address);
}

void Device::Free(void* memory) {
  if (memory == nullptr) return;
  const std::scoped_lock lock(mutex_);
  const auto allocation = allocations_.extract(Address(memory));
  if (!allocation) throw Error("this memory is not from this context, or was freed before");
  used_ -= allocation.mapped();
  MakeCurrent();
  Check(Cuda().free(allocation.key()), "free");
}

void Device::Copy(void* to, const void* from, size_t size) const {
  MakeCurrent();
  Check(Cuda().copy(Address(to), Address(from), size, stream_), "copy");
}

void Device::CopyRows(void* to, size_t to_pitch, const void* from, size_t row_size,
                      size_t rows) const {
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
  Check(Cuda().copy_2d(&copy, stream_), "copy");
}

bool Device::StreamIsIdle() const {
  MakeCurrent();
  const CUresult code = Cuda().query_stream(stream_);
  if (code != CUDA_ERROR_NOT_READY) Check(code, "finish the stream's work");
  return code == CUDA_SUCCESS;
}

}  // namespace ptlaunch::worker
