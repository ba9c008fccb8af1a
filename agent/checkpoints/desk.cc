#include "agent/checkpoints/desk.h"

#include <algorithm>
#include <utility>

#include "absl/strings/str_cat.h"
#include "lib/job/checkpoint_order.h"
#include "lib/job/checkpoint_text.h"
#include "lib/text/text.h"

namespace ptlaunch::checkpoints {
namespace {

using Kind = Call::Kind;

// After this long, the user is told what a call waits for.
constexpr absl::Duration kLongCall = absl::Seconds(10);

// Ranks that train together cannot reach a later step while one of them has not saved the last. So
// if that lasts for this long, the script most likely saves on some ranks only.
absl::Duration PatienceWithLaggard(const Call& call) {
  return std::max(absl::Seconds(30), call.timeout / 20);
}

bool Reply(NodeState& node, const Call& call, std::string error = "") {
  node.effects.emplace_back(Answer{call.id, std::move(error)});
  return true;
}

bool IsSafe(const NodeState& node, int64_t serial) {
  const v1::Checkpoint& safe = node.plan.safe();
  return serial == 0 || (safe.generation() == node.seat.generation && safe.serial() >= serial);
}

const std::string& ErrorOf(const NodeState& node) {
  return node.holdings.error().empty() ? node.plan.error() : node.holdings.error();
}

}  // namespace

Desk::Worker& Desk::WorkerOf(const NodeState& node, const Call& call) {
  return workers_[call.rank - node.seat.first_rank];
}

void Desk::Add(NodeState& node, const Call& call) {
  if (call.rank < node.seat.first_rank || call.rank - node.seat.first_rank >= node.seat.count) {
    Reply(node, call, absl::StrCat("rank ", call.rank, " does not run on this node"));
    return;
  }
  // A worker that a signal has interrupted calls again, and no longer waits for its former call.
  const auto former = std::ranges::find(waiting_, call.rank,
                                        [](const Waiting& waiting) { return waiting.call.rank; });
  if (former == waiting_.end()) return waiting_.push_back({call, node.now});
  Reply(node, former->call, "another checkpoint call of this rank came before this one had ended");
  former->call = call;
}

void Desk::TakeSlot(NodeState& node, const Chore& chore, const Outcome& outcome) {
  const Call& call = chore.call;
  Worker& worker = WorkerOf(node, call);
  if (chore.share.checkpoint().serial() != worker.saves + 1) {
    Reply(node, call, absl::StrCat("two processes save as rank ", call.rank));
    return;
  }
  worker.is_saving = outcome.ok();
  if (outcome.ok()) {
    node.effects.emplace_back(Grant{call.id, *chore.bin, call.rank - node.seat.first_rank});
  } else {
    Reply(node, call, absl::StrCat("step ", call.step, " cannot be saved: ", outcome.reason));
  }
}

bool Desk::has_exits() const { return std::ranges::any_of(workers_, &Worker::has_exited); }

void Desk::NoteExit(int local_rank) { workers_.at(local_rank).has_exited = true; }

void Desk::Abandon(NodeState& node) {
  if (filling_) node.shelf.Empty(std::exchange(filling_, std::nullopt)->bin);
}

void Desk::Advance(NodeState& node, const Preparation& preparation,
                   const Replication& replication) {
  std::erase_if(waiting_, [&](const Waiting& waiting) {
    const Call& call = waiting.call;
    if (workers_[call.rank - node.seat.first_rank].has_exited) return true;
    if (!preparation.result()) return Expire(node, waiting, preparation.DescribeWait());
    const bool had_saved = WorkerOf(node, call).saves > 0;
    if (!Serve(node, call, *preparation.result()))
      return Expire(node, waiting, DescribeWait(node, call, replication));
    if (call.kind == Kind::kBeginSave && had_saved)
      waited_ += (node.now - waiting.since) / node.seat.count;
    return true;
  });
  ReportSlowest(node);
  if (waited_ >= kLongCall && !std::exchange(has_told_of_waits_, true)) {
    node.effects.emplace_back(Notice{absl::StrCat(
        "warning: saves on ", node.hostname, " have waited ", InSeconds(kLongCall),
        " in all for the save before them to become safe; save less often to avoid that")});
  }
}

bool Desk::Serve(NodeState& node, const Call& call, const v1::Restore& start) {
  switch (call.kind) {
    case Kind::kBeginSave:
      return BeginSave(node, call, start);
    case Kind::kEndSave:
      return EndSave(node, call);
    case Kind::kRestore:
      return Restore(node, call, start);
    case Kind::kAwaitSave:
      return AwaitSave(node, call);
  }
  std::unreachable();
}

bool Desk::BeginSave(NodeState& node, const Call& call, const v1::Restore& start) {
  Worker& worker = WorkerOf(node, call);
  if (!ErrorOf(node).empty()) return Reply(node, call, ErrorOf(node));
  if (worker.saves > 0 && call.step < worker.step) {
    return Reply(node, call,
                 absl::StrCat("step ", call.step, " comes after step ", worker.step,
                              "; the steps that a script saves must not go down"));
  }
  if (!IsSafe(node, worker.saves)) return false;
  if (!filling_) {
    v1::Checkpoint checkpoint;
    checkpoint.set_run_id(node.seat.run_id);
    checkpoint.set_generation(node.seat.generation);
    checkpoint.set_serial(worker.saves + 1);
    checkpoint.set_world_size(node.seat.world_size);
    const std::optional<BinId> bin = node.shelf.Claim(node.OwnShareOf(checkpoint));
    if (!bin) return false;
    filling_ = Filling{*bin};
    if (worker.saves == 0 && start.stage() == v1::Restore::CONFIRMED &&
        call.step < start.checkpoint().step()) {
      node.effects.emplace_back(Notice{
          absl::StrCat("warning: the script saves step ", call.step, ", but step ",
                       start.checkpoint().step(),
                       " was saved earlier, and a later restore prefers the highest step in the "
                       "folder; to start anew, use an empty --checkpoint-dir"),
          /*is_for_job=*/true});
    }
  }
  node.Start({.kind = Chore::Kind::kAllocate,
              .share = node.shelf.share(filling_->bin),
              .bin = filling_->bin,
              .call = call});
  return true;
}

bool Desk::EndSave(NodeState& node, const Call& call) {
  Worker& worker = WorkerOf(node, call);
  v1::Holdings& holdings = node.holdings;
  if (!std::exchange(worker.is_saving, false)) return Reply(node, call, "no save has begun");
  if (filling_->ended == 0) {
    *holdings.mutable_begun() = node.shelf.share(filling_->bin).checkpoint();
    holdings.mutable_begun()->set_step(call.step);
    holdings.set_begun_by(call.rank);
  } else if (call.step != holdings.begun().step()) {
    holdings.set_error(
        DescribeUnequalSteps(call.rank, call.step, holdings.begun_by(), holdings.begun().step()));
    return Reply(node, call, holdings.error());
  }
  ++worker.saves;
  worker.step = call.step;
  holdings.set_waited_ms(absl::ToInt64Milliseconds(waited_));
  if (++filling_->ended == node.seat.count) {
    node.Start({.kind = Chore::Kind::kSeal,
                .share = node.OwnShareOf(holdings.begun()),
                .bin = std::exchange(filling_, std::nullopt)->bin});
  }
  return Reply(node, call);
}

bool Desk::Restore(NodeState& node, const Call& call, const v1::Restore& start) {
  const Worker& worker = WorkerOf(node, call);
  v1::Checkpoint checkpoint = start.checkpoint();
  // A worker that has saved gets its own last save.
  if (worker.saves > 0) {
    if (!ErrorOf(node).empty()) return Reply(node, call, ErrorOf(node));
    if (!IsSafe(node, worker.saves)) return false;
    checkpoint = node.plan.safe();
  } else if (start.stage() != v1::Restore::CONFIRMED) {
    return Reply(node, call, start.error());
  } else if (!std::exchange(has_told_of_restore_, true)) {
    node.effects.emplace_back(Notice{DescribeRestore(start), /*is_for_job=*/true});
  }
  const std::optional<BinId> bin = node.shelf.Find(checkpoint, node.seat.first_rank);
  if (!bin && !IsOnDisk(checkpoint))
    return Reply(node, call, node.DescribeCopy(node.OwnShareOf(checkpoint)) + " is damaged");
  node.effects.emplace_back(
      Deliver{call.id, checkpoint.step(), bin, call.rank - node.seat.first_rank});
  return true;
}

bool Desk::AwaitSave(NodeState& node, const Call& call) {
  const int64_t serial = WorkerOf(node, call).saves;
  // A worker that has not saved waits for the step that it has restored.
  if (serial == 0 && IsOnDisk(node.plan.safe())) return Reply(node, call);
  const bool has_folder = node.holdings.has_disk_interval_ms();
  if (has_folder)
    node.holdings.set_wanted_on_disk(std::max(node.holdings.wanted_on_disk(), serial + 1));
  if (!IsSafe(node, serial)) return !ErrorOf(node).empty() && Reply(node, call, ErrorOf(node));
  if (!has_folder) return Reply(node, call);
  if (!node.shelf.Find(node.plan.safe(), node.seat.first_rank) && node.plan.targets().empty())
    return Reply(node, call, node.DescribeCopy(node.OwnShareOf(node.plan.safe())) + " is damaged");
  return Same(node.plan.last_written(), node.plan.safe()) &&
         Reply(node, call, node.plan.write_error());
}

bool Desk::Expire(NodeState& node, const Waiting& waiting, const std::string& reason) {
  const Call& call = waiting.call;
  const absl::Duration waited = node.now - waiting.since;
  const bool lags = call.kind == Kind::kBeginSave && call.step > WorkerOf(node, call).step &&
                    node.plan.has_laggard() && !IsSafe(node, WorkerOf(node, call).saves) &&
                    node.plan_came - waiting.since >= PatienceWithLaggard(call);
  if (lags || waited >= call.timeout || node.now >= deadline_) {
    // lib/failure/checkpoint_errors.cc knows these words, so the rank that waited is not blamed.
    return Reply(node, call,
                 absl::StrCat("a checkpoint call timed out after ",
                              InSeconds(absl::Floor(waited, absl::Seconds(1))), ": ", reason));
  }
  if (waited >= kLongCall && !std::exchange(has_told_of_long_call_, true)) {
    node.effects.emplace_back(
        Notice{absl::StrCat("rank ", call.rank, " has waited ", InSeconds(kLongCall),
                            " in a checkpoint call: ", reason)});
  }
  return false;
}

std::string Desk::DescribeWait(const NodeState& node, const Call& call,
                               const Replication& replication) const {
  const Worker& worker = workers_[call.rank - node.seat.first_rank];
  if (IsSafe(node, worker.saves)) return "a checkpoint is being written to disk";
  if (node.plan.has_laggard()) {
    return absl::StrCat("rank ", node.plan.laggard(), " has not saved step ", worker.step,
                        "; it is slow or stuck, or else the script does not save on every rank");
  }
  if (!replication.interruption().empty()) return replication.interruption();
  return absl::StrCat("the coordinator has not said that step ", worker.step,
                      " has reached all its replicas");
}

void Desk::ReportSlowest(NodeState& node) const {
  const auto slowest = std::ranges::min_element(workers_, {}, [](const Worker& worker) {
    return std::pair(worker.saves, !worker.has_exited);
  });
  node.holdings.set_saves(slowest->saves);
  node.holdings.set_slowest_rank(node.seat.first_rank +
                                 static_cast<int>(slowest - workers_.begin()));
  node.holdings.set_slowest_has_exited(slowest->has_exited);
}

}  // namespace ptlaunch::checkpoints
