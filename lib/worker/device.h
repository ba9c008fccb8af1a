// This rank's GPU, through the CUDA driver, which is loaded at run time.
#ifndef PTLAUNCH_LIB_WORKER_DEVICE_H_
#define PTLAUNCH_LIB_WORKER_DEVICE_H_

#include <cuda.h>

#include <atomic>
#include <cstddef>
#include <functional>
#include <map>
#include <memory>
#include <mutex>
#include <string>

#include "lib/worker/call_thread.h"
#include "lib/worker/settings.h"

namespace ptlaunch::worker {

class Device {
 public:
  // Null if there is no driver or no GPU; `why_none` then says which.
  static std::unique_ptr<Device> Select(const Settings& settings, std::string& why_none);
  Device(int ordinal, double memory_fraction);

  int ordinal() const { return ordinal_; }
  const std::string& name() const { return name_; }
  size_t budget() const { return budget_; }
  // Has the highest priority, so that communication overtakes computation.
  CUstream stream() const { return stream_; }

  // For the calling thread. The CUDA runtime follows this choice.
  void MakeCurrent() const;
  // Wraps `call` so that it selects this GPU first, on a thread that may outlive the device.
  std::function<void()> Selecting(std::function<void()> call) const;

  // Within the budget.
  void* Allocate(size_t size, Deadline deadline);
  // CUDA frees memory only once the GPU is idle. While the stream is busy, this throws instead.
  void Free(void* memory, Deadline deadline);
  // For when a call that was given up on may yet queue work on the memory: Free() then throws too.
  void KeepAllMemory() { keeps_memory_ = true; }
  // Frees all memory as Free() does, and destroys the stream.
  void Close(Deadline deadline);

  bool StreamIsIdle() const;

 private:
  void Await(std::string_view action, std::function<CUresult()> call, Deadline deadline) const;

  int ordinal_;
  CUdevice handle_ = 0;
  CUcontext context_ = nullptr;
  CUstream stream_ = nullptr;
  std::string name_;
  size_t budget_ = 0;
  std::mutex mutex_;
  std::atomic<bool> keeps_memory_ = false;
  size_t used_ = 0;
  std::map<CUdeviceptr, size_t> allocations_;
};

// For a thread that has selected the stream's GPU. Both block while the stream's queue is full.
// QueueCopy() takes host or device memory on either side.
void QueueCopy(CUstream stream, void* to, const void* from, size_t size);
void QueueCopyOfRows(CUstream stream, void* to, size_t to_pitch, const void* from, size_t row_size,
                     size_t rows);

}  // namespace ptlaunch::worker

#endif  // PTLAUNCH_LIB_WORKER_DEVICE_H_
