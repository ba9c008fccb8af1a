// Comparisons of checkpoints. A checkpoint that is known only from disk is older than any in
// memory.
#ifndef PTLAUNCH_LIB_JOB_CHECKPOINT_ORDER_H_
#define PTLAUNCH_LIB_JOB_CHECKPOINT_ORDER_H_

#include <tuple>

#include "proto/checkpoints.pb.h"

namespace ptlaunch {

inline auto KeyOf(const v1::Checkpoint& checkpoint) {
  return std::tuple(checkpoint.generation(), checkpoint.serial(), checkpoint.step());
}
inline bool Same(const v1::Checkpoint& a, const v1::Checkpoint& b) { return KeyOf(a) == KeyOf(b); }
inline bool Older(const v1::Checkpoint& a, const v1::Checkpoint& b) { return KeyOf(a) < KeyOf(b); }
inline bool IsOnDisk(const v1::Checkpoint& checkpoint) { return checkpoint.generation() == 0; }
inline bool IsFinal(const v1::Restore& restore) { return restore.stage() > v1::Restore::PROPOSED; }

}  // namespace ptlaunch

#endif  // PTLAUNCH_LIB_JOB_CHECKPOINT_ORDER_H_
