#include "agent/checkpoints/custodian.h"

#include <algorithm>
#include <utility>

#include "absl/strings/str_cat.h"
#include "lib/job/checkpoint_order.h"

namespace ptlaunch::checkpoints {
namespace {

using Kind = Chore::Kind;

constexpr absl::Duration kLongestReportDelay = absl::Seconds(1);

v1::Shipment AnswerOf(v1::Shipment::Kind kind, const std::string& reason = "") {
  v1::Shipment answer;
  answer.set_kind(kind);
  answer.set_reason(reason);
  return answer;
}

// A save changes the report many times, and the coordinator hears from every node. While the job
// trains, only this part of the report is waited for, so the other changes can go with it.
std::string AwaitedPartOf(v1::Holdings report) {
  report.clear_shares();
  report.clear_safe_step();
  report.clear_begun();
  report.clear_begun_by();
  report.clear_saves();
  report.clear_slowest_rank();
  report.clear_sealed();
  report.clear_waited_ms();
  return report.SerializeAsString();
}

}  // namespace

Custodian::Custodian(std::string hostname, absl::Duration lease, v1::Holdings fixed)
    : fixed_(std::move(fixed)),
      node_{.hostname = std::move(hostname), .lease = lease, .holdings = fixed_} {}

void Custodian::BeginGeneration(const Seat& seat) {
  if (round_) round_->desk.Abandon(node_);
  round_.emplace(Desk(seat.count));
  node_.seat = seat;
  node_.plan.Clear();
  const v1::Holdings before = std::exchange(node_.holdings, fixed_);
  node_.holdings.set_generation(seat.generation);
  *node_.holdings.mutable_written() = before.written();
  if (before.has_safe_step()) node_.holdings.set_safe_step(before.safe_step());
}

void Custodian::TakePlan(absl::Duration now, const v1::CheckpointPlan& plan) {
  if (plan.generation() == node_.seat.generation) {
    node_.plan = plan;
    node_.plan_came = now;
  }
  scribe_.TakePlan(node_, plan);
  if (!plan.has_safe() || plan.generation() < node_.seat.generation) return;
  node_.holdings.set_safe_step(plan.safe().step());
  // A member does this once it has verified its share.
  if (plan.generation() > node_.seat.generation && plan.restore().stage() == v1::Restore::CONFIRMED)
    node_.shelf.StartFrom(plan.restore().checkpoint(), plan.generation());
  node_.shelf.RaiseSafe(plan.safe());
}

void Custodian::TakeCall(absl::Duration now, const Call& call) {
  node_.now = now;
  round_->desk.Add(node_, call);
}

std::variant<Chore, v1::Shipment> Custodian::Admit(const v1::Shipment& request) {
  const v1::Share& share = request.share();
  const std::optional<BinId> held = node_.shelf.Find(share.checkpoint(), share.first_rank());
  if (request.kind() == v1::Shipment::FETCH) {
    if (!held) return AnswerOf(v1::Shipment::REFUSED, node_.DescribeCopy(share) + " is gone");
    return node_.Begin({.kind = Kind::kServe, .share = node_.shelf.share(*held), .bin = held});
  }
  if (held) return AnswerOf(v1::Shipment::HELD);
  if (request.generation() < node_.seat.generation || is_closing_)
    return AnswerOf(v1::Shipment::LATER, "the generation has ended");
  // Until this node knows where the generation starts, it cannot know which bins are free.
  if (request.generation() == node_.seat.generation && round_ && !round_->preparation.result())
    return AnswerOf(v1::Shipment::LATER, "it is still verifying its own part");
  // The caller may have heard from the coordinator before this node has.
  node_.shelf.RaiseSafe(request.safe());
  const std::optional<BinId> bin = node_.shelf.Claim(share);
  if (!bin) return AnswerOf(v1::Shipment::LATER, "its slots are still being written to disk");
  return node_.Begin({.kind = Kind::kReceive, .share = share, .bin = bin});
}

void Custodian::Finish(absl::Duration now, ChoreId id, Outcome outcome) {
  node_.now = now;
  const Chore chore = std::move(node_.chores.extract(id).mapped());
  const bool fills =
      chore.kind == Kind::kSeal || chore.kind == Kind::kFetch || chore.kind == Kind::kReceive;
  if (chore.bin) node_.shelf.Unpin(*chore.bin);
  if (fills)
    outcome.ok() ? node_.shelf.Seal(*chore.bin, chore.share) : node_.shelf.Empty(*chore.bin);
  if (outcome.kind == Outcome::Kind::kDamaged) {
    node_.shelf.Empty(*chore.bin);
    outcome.reason = node_.DescribeCopy(chore.share) + " is damaged: its checksum is wrong";
    node_.effects.emplace_back(Notice{"warning: " + outcome.reason});
  }
  if (chore.kind == Kind::kWrite) return scribe_.Take(node_, chore, outcome);
  if (!round_ || chore.generation != node_.seat.generation) return;
  if (chore.kind == Kind::kAllocate) {
    round_->desk.TakeSlot(node_, chore, outcome);
  } else if (chore.kind == Kind::kSeal) {
    node_.holdings.set_sealed(chore.share.checkpoint().serial());
    if (!outcome.ok()) node_.holdings.set_error(outcome.reason);
  } else if (chore.kind == Kind::kCopy) {
    round_->replication.Take(node_, chore, outcome);
  } else {
    round_->preparation.Take(node_, chore, outcome);
  }
}

std::vector<Effect> Custodian::Advance(absl::Duration now) {
  node_.now = now;
  if (is_closing_) {
    if (!node_.IsDoing(Kind::kSeal)) scribe_.Close(node_);
  } else if (round_) {
    round_->preparation.Advance(node_);
    round_->desk.Advance(node_, round_->preparation, round_->replication);
    if (round_->preparation.result()) round_->replication.Advance(node_);
  }
  Report();
  return std::exchange(node_.effects, {});
}

void Custodian::Report() {
  v1::Holdings report = node_.holdings;
  for (const BinId bin : node_.shelf.Sealed()) *report.add_shares() = node_.shelf.share(bin);
  if (report.SerializeAsString() == last_report_.SerializeAsString()) return;
  const bool is_training = round_ && round_->preparation.result() && !round_->desk.has_exits();
  if (is_training && AwaitedPartOf(report) == AwaitedPartOf(last_report_) &&
      node_.now - last_report_time_ < kLongestReportDelay)
    return;
  last_report_ = report;
  last_report_time_ = node_.now;
  node_.effects.emplace_back(std::move(report));
}

bool Custodian::has_closed() const {
  return is_closing_ && !node_.IsDoing(Kind::kSeal) && !node_.IsDoing(Kind::kWrite);
}

bool Custodian::holds_up_workers() const {
  return round_ && round_->desk.has_waiting_call() && !node_.chores.empty() &&
         round_->replication.interruption().empty();
}

}  // namespace ptlaunch::checkpoints
