// Has the nodes write one checkpoint at a time to the folder, and remembers how the last write
// ended.
#ifndef PTLAUNCH_LAUNCHER_COORDINATOR_DISK_ORDERS_H_
#define PTLAUNCH_LAUNCHER_COORDINATOR_DISK_ORDERS_H_

#include <cstdint>
#include <map>
#include <optional>
#include <set>
#include <string>
#include <tuple>
#include <utility>
#include <vector>

#include "absl/time/time.h"
#include "launcher/coordinator/catalog.h"

namespace ptlaunch::coordinator {

class DiskOrders {
 public:
  // Orders are numbered from `first_number` on, which must differ between coordinators.
  explicit DiskOrders(uint64_t first_number) : next_number_(first_number) {}

  void TakeReport(absl::Duration now, const Node& node);
  void Forget(AgentId id);
  // The job starts from this step of the folder, which supersedes what earlier generations saved.
  void NoteRestored(const v1::Checkpoint& checkpoint, int64_t generation);

  // No order may be under way.
  void Order(absl::Duration now, const CatalogEntry& entry);
  // Orders a checkpoint that must be on disk before the job can go on or end. `replaces` if its
  // files are there but damaged. Returns false once this has been tried in the generation.
  bool Move(absl::Duration now, const CatalogEntry& entry, bool replaces = false);
  // Returns whether an order is under way, which then counts as awaited.
  bool AwaitOrder();
  // A write that has failed may be tried again.
  void BeginGeneration();

  bool has_folder() const { return interval_.has_value(); }
  bool is_busy() const { return order_.has_value(); }
  bool is_awaited() const { return order_ && order_->is_awaited; }
  bool IntervalIsOver(absl::Duration now) const {
    return interval_ && now - last_order_ >= *interval_;
  }
  // Whether no write of this checkpoint, or of a newer one, has ended.
  bool Lacks(const v1::Checkpoint& checkpoint) const;
  // The last step that has reached the folder, and why the last write failed, if it did.
  std::optional<int64_t> step() const { return step_; }
  const std::string& error() const { return error_; }

  void CopyTo(AgentId id, v1::CheckpointPlan& plan) const;
  bool TakeNews() { return std::exchange(has_news_, false); }

 private:
  // The arguments of a call to Move(): a generation, a serial, and `replaces`.
  using Attempt = std::tuple<int64_t, int64_t, bool>;
  struct Underway {
    uint64_t number = 0;
    v1::Checkpoint checkpoint;
    // The first ranks of the shares that each node has still to write.
    std::map<AgentId, std::vector<int>> writers;
    std::optional<Attempt> attempt;
    bool is_awaited = false;
    bool committed = false;
    std::string error;
  };

  // A writer or its copy is gone, so the checkpoint may be ordered anew from other copies.
  void Withdraw();
  void Finish();

  uint64_t next_number_;
  std::optional<absl::Duration> interval_;
  absl::Duration last_order_;
  std::optional<Underway> order_;
  std::set<Attempt> attempts_;
  std::optional<v1::Checkpoint> last_written_;
  int64_t first_live_generation_ = 0;
  std::optional<int64_t> step_;
  std::string error_;
  bool has_news_ = false;
};

}  // namespace ptlaunch::coordinator

#endif  // PTLAUNCH_LAUNCHER_COORDINATOR_DISK_ORDERS_H_
