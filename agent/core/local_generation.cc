#include "agent/core/local_generation.h"

#include <algorithm>
#include <utility>

#include "absl/strings/str_cat.h"
#include "lib/failure/cause.h"
#include "lib/failure/signature.h"
#include "lib/text/text.h"

namespace ptlaunch::agent {
namespace {

std::string DeviceOf(const Config& config, int local_rank) {
  return local_rank < std::ssize(config.device_names) ? config.device_names[local_rank] : "";
}

}  // namespace

LocalGeneration::LocalGeneration(absl::Duration now, int64_t number, int nproc,
                                 Progress::LongestGaps learnt, bool is_check)
    : number_(number),
      nproc_(nproc),
      is_check_(is_check),
      busy_(nproc > 0),
      progress_(now, learnt) {}

std::optional<v1::Cause> LocalGeneration::KnownFailure() const {
  // Where the coordinator named this node's own failure, only the node's copy has the evidence.
  const bool is_own =
      has_failure() && (!stop_cause_ || stop_cause_->summary() == blame_.cause()->summary());
  const std::optional<v1::Cause>& cause = is_own ? blame_.cause() : stop_cause_;
  return cause && !IsFree(*cause) ? cause : std::nullopt;
}

v1::AgentState::Activity LocalGeneration::ActivityAt(absl::Duration now,
                                                     const Timeouts& timeouts) const {
  // Other nodes' workers have been waiting for this node's, so their heartbeats may have stopped.
  if (now - progress_.last_excuse() < timeouts.hang) return v1::AgentState::BEATING;
  return std::ssize(exited_ranks_) == nproc_ ? v1::AgentState::FINISHED
                                             : progress_.At(now, timeouts);
}

void LocalGeneration::CopyTo(absl::Duration now, v1::AgentState& state, bool with_answered) const {
  state.set_generation(number_);
  state.set_busy(busy_);
  state.set_succeeded(succeeded_);
  state.set_store_unfit(store_unfit_);
  state.set_failed_alike(failed_alike_);
  state.set_replacement_reason(replacement_reason_);
  state.set_stopped_workers(stopped_workers_);
  state.set_failed_workers(static_cast<int>(failures_.size()));
  if (has_failure()) *state.mutable_failure() = *blame_.cause();
  if (stop_cause_) *state.mutable_stop_cause() = *stop_cause_;
  if (busy_ && was_signalled())
    state.mutable_exited_ranks()->Assign(exited_ranks_.begin(), exited_ranks_.end());
  offers_.CopyTo(state, with_answered);
  state.set_shows_work(progress_.shows_work());
  state.set_logged_timeouts(logged_timeouts_);
  state.set_dump_signalled(dump_signalled_);
  pace_.CopyTo(now, state);
}

bool LocalGeneration::AskForReplacement(std::string_view reason) {
  constexpr size_t kLongestReason = 400;
  if (!replacement_reason_.empty()) return false;
  replacement_reason_ = Printable(reason).substr(0, kLongestReason);
  return true;
}

bool LocalGeneration::NoteLoggedTimeout(absl::Duration now) {
  if (now - last_logged_timeout_ < absl::Seconds(5)) return false;
  last_logged_timeout_ = now;
  ++logged_timeouts_;
  return true;
}

std::optional<v1::Cause> LocalGeneration::TakeExit(absl::Duration now, const WorkerExited& exited,
                                                   const v1::Ticket& ticket, const Config& config) {
  const int rank = exited_ranks_.emplace_back(ticket.base_rank() + exited.local_rank);
  // TakeRecords() has counted this worker.
  if (std::ranges::contains(failures_, rank, &v1::Cause::rank)) return std::nullopt;
  if (exited.stopped) {
    ++stopped_workers_;
  } else if (exited.ok()) {
    ++succeeded_workers_;
  } else {
    v1::Cause cause =
        CauseOf(exited, rank, config.node.hostname(), DeviceOf(config, exited.local_rank));
    cause.set_no_restart(!is_check_ && config.no_restart_codes.contains(cause.exit_code()));
    if (!is_check_ && config.care.evict_codes.contains(cause.exit_code()))
      AskForReplacement(absl::StrCat(cause.summary(), ", which --evict-codes lists"));
    return failures_.emplace_back(std::move(cause));
  }
  // What the workers left running, a checkpoint upload for example, gets the grace period too.
  if (std::ssize(exited_ranks_) == nproc_ && !was_signalled())
    kill_at_ = now + config.timeouts.grace;
  return std::nullopt;
}

std::optional<v1::Cause> LocalGeneration::TakeRecords(const v1::Records& records,
                                                      const v1::Ticket& ticket,
                                                      const Config& config) {
  const int rank = records.rank();
  const bool has_raised =
      records.exiting() && !records.traceback().empty() && records.symptom() == v1::NO_SYMPTOM;
  if (!has_raised || !hold_began_ || was_signalled() ||
      std::ranges::contains(exited_ranks_, rank) ||
      std::ranges::contains(failures_, rank, &v1::Cause::rank))
    return std::nullopt;
  const int local_rank = rank - ticket.base_rank();
  v1::Cause cause = CauseOfRaising(records.traceback(), rank, local_rank, config.node.hostname(),
                                   DeviceOf(config, local_rank));
  return failures_.emplace_back(std::move(cause));
}

void LocalGeneration::TakeEnd(const WorkersGone& gone) {
  busy_ = false;
  // A coordinator that knows nothing of checks must not take a check's success for the job's.
  succeeded_ = succeeded_workers_ == nproc_ && !is_check_;
  kill_at_.reset();
  offers_.DropPending();
  for (v1::Cause& failure : failures_) {
    if (const auto evidence = gone.evidence.find(failure.local_rank());
        evidence != gone.evidence.end())
      failure.mutable_evidence()->MergeFrom(evidence->second);
    blame_.Report(failure);
    blame_.NoteEvidence(failure);
  }
  if (!has_failure()) return;
  const std::string signature = SignatureOf(blame_.Conclude());
  failed_alike_ = static_cast<int>(std::ranges::count_if(failures_, [&](const v1::Cause& failure) {
    return IsOwnFailure(failure) && SignatureOf(failure) == signature;
  }));
}

void LocalGeneration::Hold(absl::Duration now, absl::Duration longest) {
  if (!hold_began_) hold_began_ = hold_ends_ = now;
  hold_ends_ = std::max(hold_ends_, *hold_began_ + longest);
}

bool LocalGeneration::NoteSignal(int signal, absl::Duration grace_ends) {
  if (!busy_ || !signals_sent_.insert(signal).second) return false;
  if (!kill_at_) kill_at_ = grace_ends;
  return true;
}

bool LocalGeneration::KillIsDue(absl::Duration now) {
  if (!kill_at_ || now < *kill_at_) return false;
  kill_at_.reset();
  return true;
}

absl::Duration LocalGeneration::GraceLeft(absl::Duration now) const {
  return was_signalled() && kill_at_ ? *kill_at_ - now : absl::InfiniteDuration();
}

bool LocalGeneration::TakeNewsOfExits() {
  return was_signalled() && std::exchange(exits_told_, exited_ranks_.size()) < exited_ranks_.size();
}

}  // namespace ptlaunch::agent
