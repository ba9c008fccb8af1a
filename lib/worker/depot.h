// Where a worker's checkpoints go: to its agent or, without an agent, straight to the folder.
#ifndef PTLAUNCH_LIB_WORKER_DEPOT_H_
#define PTLAUNCH_LIB_WORKER_DEPOT_H_

#include <cstdint>
#include <memory>
#include <optional>
#include <string>

#include "lib/checkpoint/file.h"
#include "lib/worker/settings.h"

namespace ptlaunch::worker {

// A checkpoint that has been verified. It is either this rank's slot or a step in a folder.
struct Found {
  int64_t step = 0;
  std::optional<checkpoint::File> slot;
  uint64_t checksum = 0;
  std::string folder;
};

// A call that waits for the agent throws Signalled if a signal handler runs, and may be repeated.
class Depot {
 public:
  static std::unique_ptr<Depot> For(const Settings& settings);
  virtual ~Depot() = default;

  // Returns a slot of `size` bytes.
  virtual checkpoint::File BeginSave(int64_t step, int64_t size) = 0;
  virtual void EndSave(int64_t step) = 0;
  virtual std::optional<Found> Find() = 0;
  virtual void AwaitSave() = 0;
};

}  // namespace ptlaunch::worker

#endif  // PTLAUNCH_LIB_WORKER_DEPOT_H_
