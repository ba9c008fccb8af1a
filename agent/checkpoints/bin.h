// The memory of one share: a slot for each rank, and the slots' fingerprints. The Custodian sees to
// it that a bin has one writer or any number of readers. Failures throw std::runtime_error.
#ifndef PTLAUNCH_AGENT_CHECKPOINTS_BIN_H_
#define PTLAUNCH_AGENT_CHECKPOINTS_BIN_H_

#include <atomic>
#include <cstdint>
#include <deque>

#include "lib/checkpoint/file.h"

namespace ptlaunch::checkpoints {

struct Slot {
  checkpoint::File file = checkpoint::File::InMemory();
  checkpoint::Fingerprint saved;
};

class Bin {
 public:
  // Gives the bin `count` slots, of which the one at `index` has `size` bytes. Fails if the memory
  // is not there, rather than leave it to the kernel to kill a process.
  void Allocate(int count, int index, int64_t size);
  // Seal() takes the checksums. A reader may start between these two calls, and must then call
  // AwaitSeal() before it looks at a fingerprint.
  void ExpectSeal() { is_sealing_ = true; }
  void Seal();
  void AwaitSeal() const { is_sealing_.wait(true); }
  // Throws checkpoint::Damaged if a slot has changed since Seal().
  void Verify() const;

  std::deque<Slot>& slots() { return slots_; }
  const std::deque<Slot>& slots() const { return slots_; }

 private:
  std::deque<Slot> slots_;
  std::atomic<bool> is_sealing_ = false;
};

}  // namespace ptlaunch::checkpoints

#endif  // PTLAUNCH_AGENT_CHECKPOINTS_BIN_H_
