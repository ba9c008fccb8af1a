// This rank's GPU, through the CUDA driver, which is loaded at run time.
#ifndef PTLAUNCH_LIB_WORKER_DEVICE_H_
#define PTLAUNCH_LIB_WORKER_DEVICE_H_

#include <cuda.h>

#include <cstddef>
#include <functional>
#include <map>
#include <memory>
#include <mutex>
#include <string>

#include "lib/worker/settings.h"

namespace ptlaunch::worker {

class Device {
 public:
  // Null if there is no driver or no GPU; `why_none` then says which.
  static std::unique_ptr<Device> Select(const Settings& settings, std::string& why_none);
  Device(int ordinal, double memory_fraction);
  ~Device();

  int ordinal() const { return ordinal_; }
  const std::string& name() const { return name_; }
  size_t budget() const { return budget_; }
  // Has the highest priority, so that communication overtakes computation.
  CUstream stream() const { return stream_; }

  // For the calling thread. The CUDA runtime follows this choice.
  void MakeCurrent() const;
  // The same, for a thread that may outlive the device.
  std::function<void()> Selector() const;

  // Within the budget.
  void* Allocate(size_t size);
  void Free(void* memory);

  // These are queued on the stream. Copy() takes host or device memory on either side.
  void Copy(void* to, const void* from, size_t size) const;
  void CopyRows(void* to, size_t to_pitch, const void* from, size_t row_size, size_t rows) const;
  bool StreamIsIdle() const;

 private:
  int ordinal_;
  CUdevice handle_ = 0;
  CUcontext context_ = nullptr;
  CUstream stream_ = nullptr;
  std::string name_;
  size_t budget_ = 0;
  std::mutex mutex_;
  size_t used_ = 0;
  std::map<CUdeviceptr, size_t> allocations_;
};

}  // namespace ptlaunch::worker

#endif  // PTLAUNCH_LIB_WORKER_DEVICE_H_
