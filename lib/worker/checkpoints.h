// One worker's saves and restores, as bytes in its own address space.
#ifndef PTLAUNCH_LIB_WORKER_CHECKPOINTS_H_
#define PTLAUNCH_LIB_WORKER_CHECKPOINTS_H_

#include <sys/types.h>

#include <cstdint>
#include <map>
#include <memory>
#include <optional>
#include <span>

#include "lib/worker/depot.h"
#include "lib/worker/settings.h"
#include "lib/worker/slot_mapping.h"

namespace ptlaunch::worker {

class Checkpoints {
 public:
  struct Opened {
    int64_t step = 0;
    // Of the job that saved the step.
    int world_size = 0;
  };

  explicit Checkpoints(const Settings& settings)
      : settings_(settings), depot_(Depot::For(settings)) {}

  // Returns the memory that the caller must fill with a safetensors file before End().
  std::span<char> Begin(int64_t step, int64_t size, bool pin);
  void End();
  void Await() { depot_->AwaitSave(); }

  std::optional<Opened> Open();
  // The file that this rank of the opened step saved. It stays mapped until Close(). A step in
  // memory offers only the caller's own file.
  std::span<char> Part(int rank);
  // Throws unless the file still has its checksum. The agent verified it as the worker started,
  // which may be minutes ago.
  void Verify(int rank);
  void Close();

  // The same for a buffer of bytes, which becomes the tensor "data". Unlike the calls above, these
  // go on after a signal. Restoring returns the step, and sets `size` even if `buffer` is too
  // small.
  void SaveBytes(int64_t step, std::span<const char> bytes);
  std::optional<int64_t> RestoreBytes(std::span<char> buffer, size_t& size);
  void AwaitBytes();

 private:
  const Settings& settings_;
  std::unique_ptr<Depot> depot_;
  std::map<ino_t, SlotMapping> slots_;
  std::optional<int64_t> begun_;
  std::optional<Found> found_;
  // Of the opened step, by rank.
  std::map<int, uint64_t> checksums_;
  std::map<int, checkpoint::Mapping> parts_;
};

}  // namespace ptlaunch::worker

#endif  // PTLAUNCH_LIB_WORKER_CHECKPOINTS_H_
