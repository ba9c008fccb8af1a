// The data movement of the collectives. Each rank receives from the rank before it and sends to the
// rank after it. As in NCCL, nothing checks that all ranks run the same collective.
#ifndef PTLAUNCH_TESTS_STANDINS_NCCL_RING_H_
#define PTLAUNCH_TESTS_STANDINS_NCCL_RING_H_

#include <nccl.h>

#include <span>

#include "tests/standins/nccl/links.h"

namespace standin {

// Throws a Failure for a type that the stand-in lacks.
size_t SizeOf(ncclDataType_t type);

struct Reduction {
  ncclDataType_t type;
  ncclRedOp_t op;
};

// `data` is cut into one part for each rank, as evenly as whole elements allow.
class Ring {
 public:
  Ring(const Links& links, Algorithm algorithm, const AbortFlag& aborted)
      : links_(links), algorithm_(algorithm), aborted_(aborted) {}

  // Afterwards this rank's part holds the result, and the other parts are spoilt.
  void ReduceScatter(std::span<char> data, Reduction reduction) const;
  // Fills in the other ranks' parts.
  void AllGather(std::span<char> data, size_t element_size) const;
  void Broadcast(std::span<char> data, int root) const;

 private:
  // The part of the rank that is `back` places before this one.
  std::span<char> Part(std::span<char> data, size_t element_size, int back) const;
  void Pass(std::span<char> out, std::span<char> in) const;

  const Links& links_;
  Algorithm algorithm_;
  const AbortFlag& aborted_;
};

}  // namespace standin

#endif  // PTLAUNCH_TESTS_STANDINS_NCCL_RING_H_
