#include "launcher/coordinator/disk_orders.h"

#include <algorithm>

#include "absl/strings/str_cat.h"
#include "lib/job/checkpoint_order.h"

namespace ptlaunch::coordinator {

void DiskOrders::TakeReport(absl::Duration now, const Node& node) {
  const v1::Holdings& holdings = node.state.holdings();
  if (holdings.has_disk_interval_ms() && !interval_) {
    interval_ = absl::Milliseconds(holdings.disk_interval_ms());
    last_order_ = now;
  }
  if (!order_ || holdings.written().order() != order_->number) return;
  const auto writer = order_->writers.extract(node.id());
  if (!writer) return;
  const auto is_held = [&](int first_rank) {
    return std::ranges::any_of(holdings.shares(), [&](const v1::Share& share) {
      return share.first_rank() == first_rank && Same(share.checkpoint(), order_->checkpoint);
    });
  };
  if (const std::string& error = holdings.written().error(); !error.empty()) {
    if (!std::ranges::all_of(writer.mapped(), is_held)) return Withdraw();
    if (order_->error.empty()) order_->error = error;
  }
  order_->committed |= holdings.written().committed();
  if (order_->writers.empty()) Finish();
}

void DiskOrders::Forget(AgentId id) {
  if (order_ && order_->writers.contains(id)) Withdraw();
}

void DiskOrders::Withdraw() {
  if (order_->attempt) attempts_.erase(*order_->attempt);
  order_.reset();
  last_order_ = -absl::InfiniteDuration();
  has_news_ = true;
}

void DiskOrders::Finish() {
  const Underway order = *std::exchange(order_, std::nullopt);
  last_written_ = order.checkpoint;
  has_news_ = true;
  error_.clear();
  if (order.committed) {
    step_ = order.checkpoint.step();
    return;
  }
  error_ =
      absl::StrCat("step ", order.checkpoint.step(), " did not reach the disk: ",
                   !order.error.empty() ? order.error
                                        : "no node sees the files of all ranks; "
                                          "--checkpoint-dir must be a folder that all nodes share");
}

void DiskOrders::BeginGeneration() {
  attempts_.clear();
  if (!error_.empty()) last_written_.reset();
}

void DiskOrders::NoteRestored(const v1::Checkpoint& checkpoint, int64_t generation) {
  first_live_generation_ = generation;
  step_ = checkpoint.step();
}

void DiskOrders::Order(absl::Duration now, const CatalogEntry& entry) {
  order_ = Underway{next_number_++, entry.checkpoint};
  for (const auto& [first_rank, copies] : entry.shares)
    order_->writers[copies.holders.front()->id()].push_back(first_rank);
  last_order_ = now;
  has_news_ = true;
}

bool DiskOrders::Move(absl::Duration now, const CatalogEntry& entry, bool replaces) {
  if (!order_) {
    const Attempt attempt{entry.checkpoint.generation(), entry.checkpoint.serial(), replaces};
    if (!attempts_.insert(attempt).second) return false;
    Order(now, entry);
    order_->attempt = attempt;
    // Nodes do not write a checkpoint that the folder has, and they know it by its ids.
    if (replaces) order_->checkpoint.set_run_id(order_->number);
  }
  return AwaitOrder();
}

bool DiskOrders::AwaitOrder() {
  if (order_) order_->is_awaited = true;
  return order_.has_value();
}

bool DiskOrders::Lacks(const v1::Checkpoint& checkpoint) const {
  return !IsOnDisk(checkpoint) && checkpoint.generation() >= first_live_generation_ &&
         (!last_written_ || Older(*last_written_, checkpoint));
}

void DiskOrders::CopyTo(AgentId id, v1::CheckpointPlan& plan) const {
  if (last_written_) *plan.mutable_last_written() = *last_written_;
  plan.set_write_error(error_);
  if (!order_) return;
  const auto writer = order_->writers.find(id);
  if (writer == order_->writers.end()) return;
  v1::CheckpointPlan::Write& write = *plan.mutable_write();
  write.set_order(order_->number);
  *write.mutable_checkpoint() = order_->checkpoint;
  write.mutable_first_ranks()->Assign(writer->second.begin(), writer->second.end());
}

}  // namespace ptlaunch::coordinator
