#include "agent/checkpoints/service.h"

#include <utility>

#include "agent/checkpoints/vault.h"
#include "lib/job/capabilities.h"
#include "lib/os/shortage.h"

namespace ptlaunch::checkpoints {
namespace {

Call::Kind KindOf(const wire::Request& request) {
  using enum wire::Request::Kind;
  if (request.kind == kBeginSave) return Call::Kind::kBeginSave;
  if (request.kind == kEndSave) return Call::Kind::kEndSave;
  return request.kind == kRestore ? Call::Kind::kRestore : Call::Kind::kAwaitSave;
}

}  // namespace

Service::Service(EventLoop& loop, const Job& job, Link link)
    : loop_(loop), job_(job), link_(std::move(link)) {}

Service::~Service() = default;

bool Service::Open() {
  if (vault_) return true;
  absl::StatusOr<Fd> port = job_.rendezvous.one_node() ? Fd() : Listen({});
  absl::Status status = port.status();
  if (status.ok()) {
    status = Attempt("cannot start a thread for checkpoints", [&] {
      vault_ = std::make_unique<Vault>(loop_, job_, link_, *std::move(port));
    });
  }
  if (job_.rendezvous.min_nodes < job_.rendezvous.max_nodes && job_.checkpointing.folder.empty()) {
    link_.say(
        "warning: without --checkpoint-dir, this job cannot restore a checkpoint once its number "
        "of nodes changes",
        /*is_for_job=*/true);
  }
  status.ok() ? Seat() : link_.give_up(status);
  return status.ok();
}

void Service::Seat() {
  vault_->Tell([this](Custodian& custodian) {
    if (!ticket_) return;
    custodian.BeginGeneration({ticket_->run_id(), ticket_->generation(), ticket_->base_rank(),
                               job_.nproc, ticket_->world_size()});
    for (const int local_rank : exited_) custodian.NoteExit(local_rank);
    if (deadline_) custodian.Hurry(*deadline_);
  });
}

void Service::BeginGeneration(const v1::Ticket& ticket) {
  ticket_ = ticket.checks_pairs() ? std::nullopt : std::optional(ticket);
  exited_.clear();
  deadline_.reset();
  if (vault_) Seat();
}

void Service::TakeDirective(const v1::Directive& directive) {
  if (directive.has_run()) coordinator_can_ = Can(directive, v1::CHECKPOINTS);
  if (!directive.has_checkpoints() || !Open()) return;
  vault_->Tell(
      [&](Custodian& custodian) { custodian.TakePlan(MonotonicNow(), directive.checkpoints()); });
}

void Service::TakeCall(uint64_t call, const wire::Request& request) {
  if (!coordinator_can_)
    return link_.reply(call, {"this job's coordinator is too old to keep checkpoints"}, -1);
  if (!ticket_ || request.step < 0 || request.size < 0 || !Open())
    return link_.reply(call, {"the launcher cannot serve this call"}, -1);
  vault_->Tell([&](Custodian& custodian) {
    custodian.TakeCall(MonotonicNow(), {call, KindOf(request), request.rank, request.step,
                                        request.size, absl::Milliseconds(request.timeout_ms)});
  });
}

void Service::NoteExit(int local_rank) {
  exited_.push_back(local_rank);
  if (vault_ && ticket_)
    vault_->Tell([&](Custodian& custodian) { custodian.NoteExit(local_rank); });
}

// A worker whose call is refused half way through the grace period still has time to end in order.
void Service::NoteStop() {
  deadline_ = deadline_.value_or(MonotonicNow() + (job_.timeouts.grace / 2));
  if (vault_ && ticket_)
    vault_->Tell([this](Custodian& custodian) { custodian.Hurry(*deadline_); });
}

void Service::Close() {
  if (vault_) vault_->Tell([](Custodian& custodian) { custodian.Close(); });
}

bool Service::has_closed() const { return !vault_ || vault_->custodian().has_closed(); }

bool Service::holds_up_workers() const { return vault_ && vault_->custodian().holds_up_workers(); }

}  // namespace ptlaunch::checkpoints
