// The GPUs as one process sees them. CUDA's driver API and its runtime API are two faces of this.
#ifndef PTLAUNCH_TESTS_STANDINS_CUDA_GPUS_H_
#define PTLAUNCH_TESTS_STANDINS_CUDA_GPUS_H_

#include <sys/types.h>

#include <cstdint>
#include <map>
#include <mutex>
#include <vector>

#include "tests/standins/cuda/stream.h"

namespace standin {

class Gpus {
 public:
  enum class State : uint8_t { kNotStarted, kStarted, kNoneVisible, kForked, kBroken };
  enum class Memory : uint8_t { kPageable, kPinned, kDevice };

  static Gpus& Get();

  // Reads CUDA_VISIBLE_DEVICES, once. A child that is forked afterwards cannot use CUDA.
  State Start();
  State state();
  // The machine's index of each GPU, by CUDA ordinal.
  const std::vector<int>& visible() const { return visible_; }

  // The ordinal that the calling thread has selected, or -1.
  static int& Current();

  Stream* NewStream();
  // Takes a stream's handle. The null handle means the current GPU's default stream.
  Stream& Find(void* handle);
  // Waits for every stream of the process.
  void Synchronize();

  // All memory is the host's. Null if `size` exceeds a GPU's memory.
  void* Allocate(size_t size, Memory kind);
  // As on a GPU, this first waits for all queued work.
  void Free(void* address);
  // These two are for memory that the caller has mapped itself.
  void Pin(void* address, size_t size);
  void Unpin(void* address);
  Memory KindOf(const void* address);
  // A copy to pageable memory waits for the stream. A copy from it takes the bytes at once.
  void Copy(void* to, const void* from, size_t size, Stream& stream);

 private:
  struct Allocation {
    size_t size;
    Memory kind;
  };

  std::recursive_mutex mutex_;
  pid_t starter_ = 0;
  std::vector<int> visible_;
  std::vector<Stream*> streams_;
  std::map<int, Stream*> default_streams_;
  std::map<const char*, Allocation> allocations_;
};

}  // namespace standin

#endif  // PTLAUNCH_TESTS_STANDINS_CUDA_GPUS_H_
