// A slot in a worker's address space. Mapping and pinning cost far more than a copy, so a worker
// keeps the mapping for as long as the slot keeps its size.
#ifndef PTLAUNCH_LIB_WORKER_SLOT_MAPPING_H_
#define PTLAUNCH_LIB_WORKER_SLOT_MAPPING_H_

#include <cstdint>
#include <span>

#include "lib/checkpoint/file.h"

namespace ptlaunch::worker {

class SlotMapping {
 public:
  SlotMapping(const checkpoint::File& slot, int64_t size);
  SlotMapping(const SlotMapping&) = delete;
  ~SlotMapping();

  // Lets GPUs copy straight into the slot. The calling thread must have a CUDA context. If the
  // driver refuses, copies go through the driver's own buffer, and are only slower.
  void Pin();
  std::span<char> bytes() const { return mapping_.bytes(); }

 private:
  enum class Pinning : uint8_t { kUntried, kPinned, kRefused };

  checkpoint::Mapping mapping_;
  Pinning pinning_ = Pinning::kUntried;
};

}  // namespace ptlaunch::worker

#endif  // PTLAUNCH_LIB_WORKER_SLOT_MAPPING_H_
