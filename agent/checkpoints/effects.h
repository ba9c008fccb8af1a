// What goes into a Custodian's decisions, and what comes out.
#ifndef PTLAUNCH_AGENT_CHECKPOINTS_EFFECTS_H_
#define PTLAUNCH_AGENT_CHECKPOINTS_EFFECTS_H_

#include <cstdint>
#include <optional>
#include <string>
#include <variant>
#include <vector>

#include "absl/time/time.h"
#include "proto/checkpoints.pb.h"

namespace ptlaunch::checkpoints {

// A bin is the memory for one share: a slot for each of the share's ranks.
enum class BinId : uint8_t {};
enum class ChoreId : uint64_t {};

// A worker's request.
struct Call {
  enum class Kind : uint8_t { kBeginSave, kEndSave, kRestore, kAwaitSave };

  uint64_t id = 0;
  Kind kind = Kind::kBeginSave;
  int rank = 0;
  int64_t step = 0;
  int64_t size = 0;
  absl::Duration timeout;
};

// Work that can take long, and so is done off the agent's loop. A bin that a chore uses is not
// overwritten meanwhile.
struct Chore {
  enum class Kind : uint8_t {
    kAllocate,    // Give a rank's slot the size that a call asks for.
    kSeal,        // Take the checksums of a bin that the workers have filled.
    kList,        // List the folder's steps.
    kVerify,      // Compare a bin with its checksums.
    kVerifyDisk,  // Verify the files for which the share's ranks answer.
    kFetch,       // Fill a bin from a peer.
    kCopy,        // Send a bin to a peer.
    kWrite,       // Write a bin to the folder.
    kReceive,     // These two are the peer's ends of kCopy and kFetch.
    kServe,
  };

  ChoreId id{};
  Kind kind = Kind::kSeal;
  v1::Share share;
  std::optional<BinId> bin;
  v1::DataPort peer;
  Call call;
  // For kWrite: the job has given up every draft of a lower step.
  bool is_only_draft = false;
  // This node's generation as the chore began, and the newest checkpoint that was safe then.
  int64_t generation = 0;
  v1::Checkpoint safe;
};

struct Outcome {
  enum class Kind : uint8_t {
    kDone,
    // The chore's own bin does not match its checksums.
    kDamaged,
    kFailed,
    // Another try may succeed.
    kInterrupted,
  };

  Kind kind = Kind::kDone;
  std::string reason;
  // For kList.
  std::vector<int64_t> steps;
  // For kWrite: the step is whole on disk.
  bool committed = false;

  bool ok() const { return kind == Kind::kDone; }
};

// Effects, besides starting a Chore and reporting the Holdings.
struct Answer {
  uint64_t call = 0;
  std::string error;
};
// Gives the worker its slot to fill.
struct Grant {
  uint64_t call = 0;
  BinId bin{};
  int local_rank = 0;
};
// Gives the worker a checkpoint to load: its slot in the bin, or else the step's folder.
struct Deliver {
  uint64_t call = 0;
  int64_t step = 0;
  std::optional<BinId> bin;
  int local_rank = 0;
};
struct Notice {
  std::string text;
  // Every node has the same to say.
  bool is_for_job = false;
};
using Effect = std::variant<Answer, Grant, Deliver, Chore, Notice, v1::Holdings>;

}  // namespace ptlaunch::checkpoints

#endif  // PTLAUNCH_AGENT_CHECKPOINTS_EFFECTS_H_
