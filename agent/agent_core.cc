#include "agent/agent_core.h"

#include <algorithm>
#include <csignal>
#include <utility>

#include "absl/strings/str_cat.h"
#include "lib/job/cause.h"
#include "lib/os/signals.h"
#include "lib/text/text.h"

namespace ptlaunch::agent {
namespace {

using v1::Cause;

constexpr absl::Duration kFirstNotice = absl::Seconds(2);
constexpr absl::Duration kNoticeInterval = absl::Seconds(30);
// How long an agent that wants to exit waits for the coordinator to let it.
constexpr absl::Duration kReleasePatience = absl::Seconds(5);
constexpr absl::Duration kShortPatience = absl::Seconds(1);

}  // namespace

AgentCore::AgentCore(Config config) : config_(std::move(config)), next_notice_(kFirstNotice) {
  *state_.mutable_settings() = config_.settings;
  *state_.mutable_node() = config_.node;
  state_.mutable_node()->set_lease_ms(absl::ToInt64Milliseconds(config_.timeouts.lease));
}

std::vector<Effect> AgentCore::Handle(absl::Duration now, const Event& event) {
  if (exited_) return {};
  clock_.Advance(now);
  std::visit([this](const auto& alternative) { On(alternative); }, event);
  if (link_ != Link::kDown && std::exchange(must_send_, false)) {
    state_.set_sequence(state_.sequence() + 1);
    last_sent_ = clock_.now();
    // Ahead of any signal to the workers, so that the cause is reported before its consequences.
    effects_.emplace(effects_.begin(), state_);
  }
  ExitIfDone();
  return std::exchange(effects_, {});
}

void AgentCore::On(const Tick&) {
  if (kill_at_ && now() >= *kill_at_) {
    kill_at_.reset();
    effects_.emplace_back(KillWorkers{});
  }
  if (now() - last_sent_ >= config_.timeouts.heartbeat) must_send_ = true;
  if (link_ != Link::kDown && now() - last_heard_ > config_.timeouts.lease) {
    effects_.emplace_back(Redial{});
    On(Disconnected{absl::StrCat("no answer for ", InSeconds(config_.timeouts.lease))});
  }
  if (outcome_) return;
  if (waiting_since_) {
    WatchWait();
  } else if (link_ != Link::kUp) {
    WatchAbsentCoordinator();
  }
}

void AgentCore::On(const Connected& connected) {
  link_ = Link::kUnanswered;
  last_heard_ = now();
  *state_.mutable_route() = connected.route;
  must_send_ = true;
}

void AgentCore::On(const Disconnected& disconnected) {
  if (link_ == Link::kUp) down_since_ = now();
  link_ = Link::kDown;
  link_problem_ = disconnected;
  if (wait_.spare()) StartWaiting();
  wait_.Clear();
}

void AgentCore::On(const v1::Directive& directive) {
  link_ = Link::kUp;
  last_heard_ = now();
  said_coordinator_is_away_ = false;
  must_send_ |= directive.probe();
  const v1::Directive::Restart& restart = directive.restart();
  if (restart.ended_generation() > last_restart_said_ && !outcome_) {
    last_restart_said_ = restart.ended_generation();
    effects_.emplace_back(Say{DescribeRestart(restart, config_.settings.max_restarts())});
  }
  switch (directive.order_case()) {
    case v1::Directive::kWait:
      return Wait(directive.wait());
    case v1::Directive::kOpenStore:
      if (!outcome_ && directive.open_store().generation() > last_store_requested_) {
        last_store_requested_ = directive.open_store().generation();
        effects_.emplace_back(directive.open_store());
      }
      return;
    case v1::Directive::kRun:
      return Run(directive.run());
    case v1::Directive::kStop:
      return Stop(directive.stop());
    case v1::Directive::kVerdict:
      return TakeVerdict(directive.verdict());
    case v1::Directive::kRelease:
      if (outcome_) exit_by_ = now();
      return;
    case v1::Directive::kReject: {
      Cause cause = directive.reject();
      if (cause.kind() == Cause::JOIN_REFUSED) {
        cause.set_summary(
            absl::StrCat("cannot join the job at ", config_.endpoint, ": ", cause.summary()));
      }
      return Leave(cause, absl::ZeroDuration());
    }
    case v1::Directive::ORDER_NOT_SET:
      return;
  }
}

void AgentCore::Wait(const v1::Directive::Wait& wait) {
  if (outcome_) return;
  const bool was_spare = std::exchange(wait_, wait).spare();
  if (!waiting_since_ || was_spare != wait.spare()) StartWaiting();
  if (wait.spare() && !was_spare) {
    effects_.emplace_back(
        Say{Printable(absl::StrCat("waiting for ", wait.subject(), ": ", wait.detail()))});
  }
  if (!wait.spare()) SayWait();
}

void AgentCore::Run(const v1::Ticket& ticket) {
  if (ticket.generation() <= state_.generation() || state_.busy() || outcome_) return;
  EnterGeneration(ticket.generation());
  *state_.mutable_ticket() = ticket;
  state_.set_busy(true);
  workers_running_ = config_.node.nproc();
  effects_.emplace_back(Say{
      absl::StrCat("generation ", ticket.generation(), " starts: node rank ", ticket.node_rank(),
                   " of ", ticket.node_count(), " runs ranks ", ticket.base_rank(), " to ",
                   ticket.base_rank() + workers_running_ - 1, " of ", ticket.world_size(),
                   ", with the store at ", ticket.store_address(), " port ", ticket.store_port()),
      /*verbose_only=*/true});
  if (!ticket.warning().empty() &&
      ticket.warning() != std::exchange(last_warning_, ticket.warning())) {
    effects_.emplace_back(Say{absl::StrCat("warning: ", Printable(ticket.warning()))});
  }
  effects_.emplace_back(StartWorkers{ticket});
}

void AgentCore::Stop(const v1::Directive::Stop& stop) {
  // The stop may have replaced the ticket before that was sent.
  if (stop.generation() > state_.generation() && !state_.busy()) EnterGeneration(stop.generation());
  if (stop.generation() != state_.generation()) return;
  if (!stop_cause_) {
    must_send_ = true;  // Shows that this node did not cause the failure by vanishing.
    effects_.emplace_back(Say{absl::StrCat("generation ", stop.generation(),
                                           " stops: ", Printable(stop.cause().summary())),
                              /*verbose_only=*/true});
  }
  stop_cause_ = stop.cause();
  if (signals_sent_.empty()) SignalWorkers(SIGTERM);
}

void AgentCore::TakeVerdict(const v1::Directive::Verdict& verdict) {
  if (state_.verdict_seen()) return;
  state_.set_verdict_seen(true);
  must_send_ = true;
  outcome_ = verdict;
  exit_by_ = std::min(exit_by_, now() + kReleasePatience);
  if (signals_sent_.empty()) SignalWorkers(SIGTERM);
  if (!state_.has_ticket() && !verdict.has_cause()) {
    effects_.emplace_back(Say{"the job has finished without this spare, which ran no worker"});
  }
}

void AgentCore::EnterGeneration(int64_t generation) {
  state_.set_generation(generation);
  state_.clear_succeeded();
  state_.clear_failure();
  state_.clear_store_unfit();
  state_.clear_stopped_workers();
  must_send_ = true;
  workers_succeeded_ = 0;
  signals_sent_.clear();
  stop_cause_.reset();
  waiting_since_.reset();
  wait_.Clear();
}

void AgentCore::On(const StoreOpened& opened) {
  state_.set_store_generation(opened.generation);
  state_.set_store_port(opened.port);
  must_send_ = true;
}

void AgentCore::On(const StoreUnfit& unfit) {
  if (unfit.generation != state_.generation()) return;
  state_.set_store_unfit(true);
  must_send_ = true;
  if (unfit.old_client) {
    Fail(MakeCause(Cause::OLD_STORE_CLIENT,
                   "the workers use torch 2.1 or older, so rank 0 will host the store; "
                   "--store worker skips this step"));
  }
}

void AgentCore::On(const WorkerExited& exited) {
  if (exited.stopped) {
    state_.set_stopped_workers(state_.stopped_workers() + 1);
  } else if (exited.ok()) {
    ++workers_succeeded_;
  } else {
    Fail(CauseOf(exited, state_.ticket().base_rank() + exited.local_rank, config_.node.hostname()));
  }
  // What the workers left running, a checkpoint upload for example, gets the grace period too.
  if (--workers_running_ == 0 && signals_sent_.empty()) kill_at_ = now() + config_.timeouts.grace;
}

void AgentCore::On(const WorkersGone& gone) {
  state_.set_busy(false);
  state_.set_succeeded(workers_succeeded_ == config_.node.nproc());
  must_send_ = true;
  kill_at_.reset();
  const auto evidence = gone.evidence.find(state_.failure().local_rank());
  if (state_.failure().has_rank() && evidence != gone.evidence.end()) {
    *state_.mutable_failure()->mutable_evidence() = evidence->second;
  }
}

void AgentCore::On(const StopSignalled& signalled) {
  // A second Ctrl-C means "now". A second SIGTERM does not: SLURM sends two at the time limit.
  if (signalled.signal == SIGINT && !first_interrupt_) first_interrupt_ = now();
  if (signalled.signal == SIGINT && now() - *first_interrupt_ >= absl::Seconds(1)) {
    if (state_.busy()) effects_.emplace_back(KillWorkers{});
    exit_by_ = std::min(exit_by_, now() + kShortPatience);
    return;
  }
  SignalWorkers(signalled.signal);
  Cause cause = MakeSignalCause(
      Cause::NODE_SIGNALLED, signalled.signal,
      absl::StrCat("ptlaunch on ", config_.node.hostname(), " got ", SignalName(signalled.signal)));
  cause.set_hostname(config_.node.hostname());
  // Other nodes' workers may need the store and the coordinator while they save their state.
  Leave(cause, waiting_since_ ? kShortPatience : config_.timeouts.grace + kReleasePatience);
}

void AgentCore::On(const KeeperDied&) {
  if (state_.busy()) {
    signals_sent_.insert(SIGKILL);
    effects_.emplace_back(KillWorkers{});
  }
  Cause cause = MakeCause(Cause::NODE_LOST,
                          absl::StrCat("ptlaunch on ", config_.node.hostname(), " was killed"));
  cause.set_hostname(config_.node.hostname());
  Leave(cause, kShortPatience);
}

void AgentCore::On(const CannotGoOn& cannot) { Leave(cannot.cause, kShortPatience); }

void AgentCore::StartWaiting() {
  waiting_since_ = now();
  next_notice_ = kFirstNotice;
}

void AgentCore::WatchWait() {
  if (wait_.spare()) return;
  const absl::Duration waited = now() - waiting_since_.value_or(now());
  if (waited >= config_.timeouts.join) {
    Leave(MakeCause(Cause::RENDEZVOUS_TIMED_OUT,
                    absl::StrCat("gave up after ", InSeconds(config_.timeouts.join),
                                 " waiting for ", WaitSubject(), ": ", WaitDetail())),
          kShortPatience);
  } else if (link_ != Link::kUp) {
    SayWait();
  } else if (waited >= next_notice_ || waited >= config_.timeouts.join - 2 * kTickInterval) {
    must_send_ = true;  // The answer says who is missing now.
  }
}

void AgentCore::SayWait() {
  const absl::Duration waited = now() - waiting_since_.value_or(now());
  if (waited < next_notice_) return;
  next_notice_ = absl::Floor(waited, kNoticeInterval) + kNoticeInterval;
  effects_.emplace_back(Say{Printable(absl::StrCat(
      "waiting for ", WaitSubject(), " (", InSeconds(absl::Floor(waited, absl::Seconds(1))),
      " so far, giving up at ", InSeconds(config_.timeouts.join), "): ", WaitDetail()))});
}

std::string AgentCore::WaitSubject() const {
  if (link_ == Link::kUp) return wait_.subject().empty() ? "the job to start" : wait_.subject();
  return absl::StrCat(config_.settings.static_ranks() ? "node rank 0" : "the coordinator", " at ",
                      config_.endpoint);
}

std::string AgentCore::WaitDetail() const {
  if (link_ == Link::kUp) return wait_.detail().empty() ? "all nodes have joined" : wait_.detail();
  return link_ == Link::kDown ? link_problem_.reason
                              : "the port is open, but no ptlaunch coordinator answers there";
}

void AgentCore::WatchAbsentCoordinator() {
  const absl::Duration away = now() - down_since_;
  if (away < config_.timeouts.redial) return;
  // A new coordinator would restart the job. With no budget for that, only this one can go on, and
  // it cannot if its process is gone or a worker has failed.
  const bool has_budget = state_.ticket().restarts_used() < config_.settings.max_restarts();
  const bool doomed = link_problem_.refused || state_.has_failure() || stop_cause_;
  if ((has_budget || !doomed) && away < config_.timeouts.coordinator_away) {
    if (std::exchange(said_coordinator_is_away_, true)) return;
    effects_.emplace_back(Say{Printable(absl::StrCat(
        "lost contact with the coordinator at ", config_.endpoint, " (", link_problem_.reason,
        "); waiting up to ", InSeconds(config_.timeouts.coordinator_away), " for it"))});
    return;
  }
  const Cause lost = MakeCause(
      Cause::NODE_LOST, absl::StrCat("the node that hosts the coordinator at ", config_.endpoint,
                                     " was lost: ", link_problem_.reason));
  // A failure that the coordinator never confirmed may be a mere result of its host's death.
  Leave(stop_cause_ ? KnownFailure().value_or(lost) : lost, absl::ZeroDuration());
}

void AgentCore::Fail(const Cause& cause) {
  if (!state_.has_failure() || Outranks(cause, state_.failure())) {
    *state_.mutable_failure() = cause;
    must_send_ = true;
  }
  if (signals_sent_.empty()) SignalWorkers(SIGTERM);
}

void AgentCore::SignalWorkers(int signal) {
  if (!state_.busy() || !signals_sent_.insert(signal).second) return;
  if (!kill_at_) kill_at_ = now() + config_.timeouts.grace;
  effects_.emplace_back(StopWorkers{signal});
}

void AgentCore::Leave(const Cause& cause, absl::Duration patience) {
  exit_by_ = std::min(exit_by_, now() + patience);
  if (outcome_) return;
  *outcome_.emplace().mutable_cause() = cause;
  *state_.mutable_leaving() = cause;
  must_send_ = true;
  if (signals_sent_.empty()) SignalWorkers(SIGTERM);
}

// What ended the generation, as far as this agent knows without a verdict.
std::optional<Cause> AgentCore::KnownFailure() const {
  // Only the agent's own copy has the evidence.
  const bool own = state_.has_failure() &&
                   (!stop_cause_ || stop_cause_->summary() == state_.failure().summary());
  const std::optional<Cause> cause = own ? state_.failure() : stop_cause_;
  return cause && !IsFree(*cause) ? cause : std::nullopt;
}

void AgentCore::ExitIfDone() {
  if (!outcome_ || state_.busy() || (link_ == Link::kUp && now() < exit_by_)) return;
  exited_ = true;
  if (!outcome_->has_cause()) {
    effects_.emplace_back(Say{"the job succeeded", /*verbose_only=*/true});
    effects_.emplace_back(Exit{});
    return;
  }
  const std::optional<Cause> untold = KnownFailure();
  if (untold && untold->has_rank() && !state_.verdict_seen() &&
      last_restart_said_ < state_.generation() &&
      untold->summary() != outcome_->cause().summary()) {
    effects_.emplace_back(Say{DescribeCause(*untold)});
  }
  effects_.emplace_back(Say{DescribeEnd(outcome_->cause(), outcome_->stopped_ranks())});
  effects_.emplace_back(Exit{outcome_->cause()});
}

}  // namespace ptlaunch::agent
