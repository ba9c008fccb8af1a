#include "agent/checkpoints/bin.h"

#include <algorithm>
#include <mutex>
#include <stdexcept>

#include "absl/cleanup/cleanup.h"
#include "absl/strings/str_cat.h"
#include "lib/os/cgroup.h"

namespace ptlaunch::checkpoints {
namespace {

void CheckRoom(int64_t growth) {
  constexpr int64_t kMargin = 64 << 20;
  const MemoryRoom room = ReadMemoryRoom();
  if (growth + std::min(growth, kMargin) <= room.bytes) return;
  throw std::runtime_error(absl::StrCat(
      "a slot needs ", (growth >> 20) + 1, " MiB more memory, and ",
      room.limit > 0
          ? absl::StrCat("the cgroup's memory limit of ", room.limit >> 20, " MiB leaves ")
          : "the machine has ",
      std::max<int64_t>(room.bytes - kMargin, 0) >> 20,
      " MiB to spare. A node keeps its ranks' state twice, and twice more for each of "
      "--checkpoint-replicas"));
}

}  // namespace

void Bin::Allocate(int count, int index, int64_t size) {
  while (std::ssize(slots_) > count) slots_.pop_back();
  while (std::ssize(slots_) < count) slots_.emplace_back();
  const checkpoint::File& file = slots_[index].file;
  const int64_t old_size = file.size();
  if (size <= old_size) return file.Resize(size);
  // Otherwise two threads could each count on the same room.
  static std::mutex mutex;
  const std::scoped_lock lock(mutex);
  CheckRoom(size - old_size);
  try {
    file.Resize(size);
  } catch (const std::runtime_error&) {
    file.Resize(old_size);
    throw;
  }
}

void Bin::Seal() {
  const absl::Cleanup wake_readers = [this] {
    is_sealing_ = false;
    is_sealing_.notify_all();
  };
  for (Slot& slot : slots_) slot.saved = slot.file.Scan();
}

void Bin::Verify() const {
  for (const Slot& slot : slots_) {
    if (slot.file.Scan() != slot.saved) throw checkpoint::Damaged("its checksum is wrong");
  }
}

}  // namespace ptlaunch::checkpoints
