#include "agent/agent_core.h"

#include <algorithm>
#include <csignal>
#include <utility>

#include "absl/strings/str_cat.h"
#include "lib/job/capabilities.h"
#include "lib/job/cause.h"
#include "lib/job/guards.h"
#include "lib/os/signals.h"
#include "lib/text/text.h"

namespace ptlaunch::agent {
namespace {

using v1::Cause;

constexpr absl::Duration kNoticeInterval = absl::Seconds(30);
// How long an agent that wants to exit waits for the coordinator to let it.
constexpr absl::Duration kReleasePatience = absl::Seconds(5);
constexpr absl::Duration kShortPatience = absl::Seconds(1);

constexpr char kNoMoreAnswers[] =
    "the job is stopping, and this coordinator is too old to run the call in the grace period";

// A large job takes longer to gather, and each notice costs its coordinator a message.
absl::Duration FirstNotice(const v1::Settings& settings) {
  return std::clamp(absl::Milliseconds(2) * settings.min_nodes(), absl::Seconds(2),
                    kNoticeInterval);
}

}  // namespace

AgentCore::AgentCore(Config config)
    : config_(std::move(config)), next_notice_(FirstNotice(config_.settings)) {
  *state_.mutable_settings() = config_.settings;
  *state_.mutable_node() = config_.node;
  state_.mutable_node()->set_lease_ms(absl::ToInt64Milliseconds(config_.timeouts.lease));
  v1::Policy& policy = *state_.mutable_policy();
  policy.set_last_call_ms(absl::ToInt64Milliseconds(config_.timeouts.last_call));
  policy.set_last_lease_ms(absl::ToInt64Milliseconds(config_.timeouts.last_lease));
  policy.set_backoff_ms(absl::ToInt64Milliseconds(config_.timeouts.backoff));
}

std::vector<Effect> AgentCore::Handle(absl::Duration now, const Event& event) {
  if (exited_) return {};
  clock_.Advance(now);
  const auto on = [this](const auto& alternative) { On(alternative); };
  if (!term_hold_.Keep(clock_.now(), event)) std::visit(on, event);
  for (const Event& released : term_hold_.Release(clock_.now())) std::visit(on, released);
  UpdateActivity();
  if (link_ != Link::kDown && std::exchange(must_send_, false)) SendState();
  ExitIfDone();
  return std::exchange(effects_, {});
}

void AgentCore::SendState() {
  state_.set_sequence(state_.sequence() + 1);
  v1::AgentState state = state_;
  offers_.CopyTo(state, /*with_answered=*/link_ == Link::kUnanswered);
  if (state_.busy() && !signals_sent_.empty())
    state.mutable_exited_ranks()->Assign(exited_ranks_.begin(), exited_ranks_.end());
  // Ahead of any signal to the workers, so that the cause is reported before its consequences.
  effects_.emplace(effects_.begin(), std::move(state));
}

// It stays set until a directive comes, since a newer state may replace an unsent one.
void AgentCore::Ping() {
  state_.set_ping(true);
  last_ping_ = now();
  must_send_ = true;
}

void AgentCore::UpdateActivity() {
  if (config_.timeouts.hang == absl::ZeroDuration()) return;
  const auto activity =
      workers_running_ == 0 ? v1::AgentState::FINISHED : progress_.At(now(), config_.timeouts);
  must_send_ |= activity != state_.activity();
  state_.set_activity(activity);
}

void AgentCore::On(const Tick&) {
  if (kill_at_ && now() >= *kill_at_) {
    kill_at_.reset();
    effects_.emplace_back(KillWorkers{});
  }
  if (now() - last_ping_ >= config_.timeouts.heartbeat) Ping();
  if (link_ != Link::kDown && !in_process_ && now() - last_heard_ > config_.timeouts.lease) {
    effects_.emplace_back(Redial{});
    On(Disconnected{absl::StrCat("no answer for ", InSeconds(config_.timeouts.lease))});
  }
  if (outcome_) return;
  if (link_ != Link::kUp && (state_.has_ticket() || state_.has_spare_of() || !waiting_since_)) {
    WatchAbsentCoordinator();
  } else if (waiting_since_) {
    WatchWait();
  }
}

void AgentCore::On(const Connected& connected) {
  link_ = Link::kUnanswered;
  in_process_ = connected.in_process;
  last_heard_ = now();
  *state_.mutable_route() = connected.route;
  Ping();
}

void AgentCore::On(const Disconnected& disconnected) {
  if (link_ == Link::kUp) down_since_ = now();
  link_ = Link::kDown;
  link_problem_ = disconnected;
  if (wait_.unlimited()) StartWaiting();
  wait_.Clear();
}

void AgentCore::On(const v1::Directive& directive) {
  link_ = Link::kUp;
  last_heard_ = now();
  said_coordinator_is_away_ = false;
  state_.set_ping(false);
  TakeRequests(directive);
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
      Stop(directive.stop());
      if (!Can(directive, v1::ANSWERS_WHILE_STOPPING)) {
        answers_have_ended_ = true;
        for (AnswerWorker& reply : offers_.RefusePending(kNoMoreAnswers))
          effects_.emplace_back(std::move(reply));
      }
      return;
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

void AgentCore::TakeRequests(const v1::Directive& directive) {
  must_send_ |= directive.probe();
  if (const v1::Generation& ended = directive.ended();
      ended.generation() > last_restart_said_ && !outcome_) {
    last_restart_said_ = ended.generation();
    history_.Record(ended);
    effects_.emplace_back(
        Say{DescribeRestart(ended, config_.settings.max_restarts()), Say::Scope::kJob});
  }
  for (const v1::Answer& answer : directive.answers()) {
    if (std::max(directive.run().generation(), directive.stop().generation()) !=
        state_.generation())
      break;
    for (AnswerWorker& reply : offers_.Settle(answer)) {
      effects_.emplace_back(std::move(reply));
      must_send_ = true;
    }
  }
  if (directive.survey() != last_survey_) {
    state_.clear_survey();
    state_.clear_stacks();
    last_survey_ = directive.survey();
    if (last_survey_ != 0) effects_.emplace_back(CollectStacks{last_survey_});
  }
  if (directive.drain() && !outcome_) {
    Cause cause =
        MakeCause(Cause::NODE_DRAINED, absl::StrCat(config_.node.hostname(), " was drained"));
    cause.set_hostname(config_.node.hostname());
    Leave(cause, config_.timeouts.grace + kReleasePatience);
  }
}

void AgentCore::Wait(const v1::Directive::Wait& wait) {
  if (outcome_) return;
  if (wait.running().generation() > state_.spare_of().generation())
    *state_.mutable_spare_of() = wait.running();
  const bool was_unlimited = std::exchange(wait_, wait).unlimited();
  if (!waiting_since_ || was_unlimited != wait.unlimited()) StartWaiting();
  if (wait.unlimited() && !was_unlimited)
    effects_.emplace_back(
        Say{Printable(absl::StrCat("waiting for ", wait.subject(), ": ", wait.detail()))});
  if (!wait.unlimited()) SayWait();
}

void AgentCore::Run(const v1::Ticket& ticket) {
  if (ticket.generation() <= state_.generation() || state_.busy() || outcome_) return;
  EnterGeneration(ticket.generation());
  *state_.mutable_ticket() = ticket;
  history_.Record(StartOf(ticket));
  state_.set_busy(true);
  workers_running_ = config_.node.nproc();
  effects_.emplace_back(Say{
      absl::StrCat("generation ", ticket.generation(), " starts: node rank ", ticket.node_rank(),
                   " of ", ticket.node_count(), " runs ranks ", ticket.base_rank(), " to ",
                   ticket.base_rank() + workers_running_ - 1, " of ", ticket.world_size(),
                   ", with the store at ", ticket.store_address(), " port ", ticket.store_port()),
      Say::Scope::kVerbose});
  if (!ticket.warning().empty() &&
      ticket.warning() != std::exchange(last_warning_, ticket.warning())) {
    effects_.emplace_back(
        Say{absl::StrCat("warning: ", Printable(ticket.warning())), Say::Scope::kJob});
  }
  effects_.emplace_back(StartWorkers{ticket});
}

void AgentCore::Stop(const v1::Directive::Stop& stop) {
  // The stop may have replaced the ticket before that was sent.
  if (stop.generation() > state_.generation() && !state_.busy()) {
    EnterGeneration(stop.generation());
    if (stop.has_ticket()) *state_.mutable_ticket() = stop.ticket();
  }
  if (stop.generation() != state_.generation()) return;
  if (!state_.has_stop_cause()) {
    must_send_ = true;  // Shows that this node did not cause the failure by vanishing.
    effects_.emplace_back(Say{absl::StrCat("generation ", stop.generation(),
                                           " stops: ", Printable(stop.cause().summary())),
                              Say::Scope::kVerbose});
  }
  *state_.mutable_stop_cause() = stop.cause();
  if (signals_sent_.empty()) SignalWorkers(SIGTERM);
}

void AgentCore::TakeVerdict(const v1::Verdict& verdict) {
  if (state_.has_verdict()) return;
  *state_.mutable_verdict() = verdict;
  state_.mutable_verdict()->clear_history();
  if (verdict.cause().evidence().has_diagnosis())
    state_.mutable_verdict()->mutable_cause()->clear_evidence();
  for (const v1::Generation& entry : verdict.history()) history_.Record(entry);
  must_send_ = true;
  outcome_ = verdict;
  verdict_came_ = now();
  if (in_process_ && !must_hurry_) exit_by_ = absl::InfiniteDuration();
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
  workers_succeeded_ = 0;
  signals_sent_.clear();
  state_.clear_stop_cause();
  state_.clear_failed_workers();
  state_.clear_spare_of();
  failures_.clear();
  exited_ranks_.clear();
  answers_have_ended_ = false;
  offers_ = {};
  progress_ = Progress(now());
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
  exited_ranks_.push_back(state_.ticket().base_rank() + exited.local_rank);
  must_send_ |= offers_.has_pending();
  if (exited.stopped) {
    state_.set_stopped_workers(state_.stopped_workers() + 1);
  } else if (exited.ok()) {
    ++workers_succeeded_;
  } else {
    const auto& devices = config_.device_names;
    Cause cause =
        CauseOf(exited, state_.ticket().base_rank() + exited.local_rank, config_.node.hostname(),
                exited.local_rank < std::ssize(devices) ? devices[exited.local_rank] : "");
    cause.set_no_restart(config_.no_restart_codes.contains(cause.exit_code()));
    state_.set_failed_workers(state_.failed_workers() + 1);
    Fail(failures_.emplace_back(std::move(cause)));
  }
  // What the workers left running, a checkpoint upload for example, gets the grace period too.
  if (--workers_running_ == 0 && signals_sent_.empty()) kill_at_ = now() + config_.timeouts.grace;
}

void AgentCore::On(const WorkersGone& gone) {
  state_.set_busy(false);
  state_.set_succeeded(workers_succeeded_ == config_.node.nproc());
  must_send_ = true;
  kill_at_.reset();
  offers_.DropPending();
  for (Cause& failure : failures_) {
    if (const auto evidence = gone.evidence.find(failure.local_rank());
        evidence != gone.evidence.end())
      *failure.mutable_evidence() = evidence->second;
    if (state_.failure().has_rank() && failure.rank() == state_.failure().rank())
      *state_.mutable_failure() = failure;
  }
  const auto independent = std::ranges::find_if_not(failures_, LooksLikeVictim);
  if (independent != failures_.end() && LooksLikeVictim(state_.failure()))
    *state_.mutable_failure() = *independent;
}

void AgentCore::On(const Unkillable& unkillable) {
  Cause cause =
      MakeCause(Cause::NODE_LOST, absl::StrCat(config_.node.hostname(),
                                               " leaves the job, because SIGKILL does not end ",
                                               unkillable.processes));
  cause.set_hostname(config_.node.hostname());
  effects_.emplace_back(Say{cause.summary()});
  state_.set_busy(false);
  must_send_ = true;
  Leave(cause, config_.timeouts.grace + kReleasePatience);
}

void AgentCore::On(const WorkerAsked& asked) {
  const std::string error = !state_.busy() ? "the generation has ended"
                            : answers_have_ended_
                                ? kNoMoreAnswers
                                : offers_.Add(asked, state_.ticket(), config_.node.nproc());
  if (!error.empty()) effects_.emplace_back(RefuseCall(asked.call, error));
  must_send_ |= error.empty();
}

void AgentCore::On(const Progressed& progressed) { progress_.Note(now(), progressed.heartbeat); }

void AgentCore::On(const StacksCollected& collected) {
  if (collected.survey != last_survey_) return;
  state_.set_survey(collected.survey);
  state_.mutable_stacks()->Assign(collected.stacks.begin(), collected.stacks.end());
  must_send_ = true;
}

void AgentCore::On(const StopSignalled& signalled) {
  // A second Ctrl-C means "now". A second SIGTERM does not: SLURM sends two at the time limit.
  must_hurry_ = true;
  if (signalled.signal == SIGINT && !first_interrupt_) first_interrupt_ = now();
  if (signalled.signal == SIGINT && now() - *first_interrupt_ >= absl::Seconds(1)) {
    if (state_.busy()) effects_.emplace_back(KillWorkers{});
    exit_by_ = std::min(exit_by_, now() + kShortPatience);
    return;
  }
  SignalWorkers(signalled.signal, signalled.workers_have_it);
  Cause cause = MakeSignalCause(
      Cause::NODE_SIGNALLED, signalled.signal,
      absl::StrCat("ptlaunch on ", config_.node.hostname(), " got ", SignalName(signalled.signal)));
  cause.set_hostname(config_.node.hostname());
  // Other nodes' workers may need the store and the coordinator while they save their state.
  Leave(cause, waiting_since_ || state_.has_verdict() ? kShortPatience
                                                      : config_.timeouts.grace + kReleasePatience);
}

void AgentCore::On(const KeeperDied&) {
  must_hurry_ = true;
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
  next_notice_ = FirstNotice(config_.settings);
}

void AgentCore::WatchWait() {
  if (wait_.unlimited()) return;
  const absl::Duration waited = now() - waiting_since_.value_or(now());
  if (waited >= config_.timeouts.join) {
    Leave(MakeCause(Cause::RENDEZVOUS_TIMED_OUT,
                    absl::StrCat("gave up after ", InSeconds(config_.timeouts.join),
                                 " waiting for ", WaitSubject(), ": ", WaitDetail())),
          kShortPatience);
  } else if (link_ != Link::kUp) {
    SayWait();
  } else if (waited >= next_notice_ || waited >= config_.timeouts.join - 2 * kTickInterval) {
    if (!state_.ping()) Ping();  // The answer says who is missing now.
  }
}

void AgentCore::SayWait() {
  const absl::Duration waited = now() - waiting_since_.value_or(now());
  if (waited < next_notice_) return;
  next_notice_ = absl::Floor(waited, kNoticeInterval) + kNoticeInterval;
  effects_.emplace_back(
      Say{Printable(absl::StrCat(
              "waiting for ", WaitSubject(), " (", InSeconds(absl::Floor(waited, absl::Seconds(1))),
              " so far, giving up at ", InSeconds(config_.timeouts.join), "): ", WaitDetail())),
          link_ == Link::kUp ? Say::Scope::kJob : Say::Scope::kNode});
}

std::string AgentCore::WaitSubject() const {
  if (link_ == Link::kUp) return wait_.subject().empty() ? "the job to start" : wait_.subject();
  return absl::StrCat(config_.settings.static_ranks() && !config_.standalone_coordinator
                          ? "node rank 0"
                          : "the coordinator",
                      " at ", config_.endpoint);
}

std::string AgentCore::WaitDetail() const {
  if (link_ == Link::kUp) return wait_.detail().empty() ? "all nodes have joined" : wait_.detail();
  return link_ == Link::kDown ? link_problem_.reason
                              : "the port is open, but no ptlaunch coordinator answers there";
}

void AgentCore::WatchAbsentCoordinator() {
  const absl::Duration away = now() - down_since_;
  if (away < config_.timeouts.redial) return;
  // With no budget, a failed job is over whoever comes back. So is one whose embedded coordinator
  // has
  // died, since a node's workers died with it.
  const bool has_budget =
      std::max(state_.ticket().restarts_used(), state_.spare_of().restarts_used()) <
      config_.settings.max_restarts();
  const bool standalone = config_.standalone_coordinator;
  const std::optional<Cause> failure = waiting_since_ ? std::nullopt : KnownFailure();
  const bool doomed =
      standalone
          ? failure && failure->kind() != Cause::NODE_SIGNALLED && away >= config_.timeouts.lease
          : link_problem_.refused ||
                (!waiting_since_ && (state_.has_failure() || state_.has_stop_cause()));
  if ((has_budget || !doomed) && away < config_.timeouts.coordinator_away) {
    if (std::exchange(said_coordinator_is_away_, true)) return;
    effects_.emplace_back(Say{Printable(absl::StrCat(
        "lost contact with the coordinator at ", config_.endpoint, " (", link_problem_.reason,
        "); waiting up to ", InSeconds(config_.timeouts.coordinator_away), " for it"))});
    return;
  }
  const Cause lost = MakeCause(Cause::NODE_LOST,
                               absl::StrCat(standalone ? "" : "the node that hosts ",
                                            "the coordinator at ", config_.endpoint, " was lost",
                                            away < config_.timeouts.coordinator_away
                                                ? ""
                                                : " and did not come back within " +
                                                      InSeconds(config_.timeouts.coordinator_away),
                                            ": ", link_problem_.reason));
  // A failure that the coordinator never confirmed may be a mere result of its host's death.
  Leave(state_.has_stop_cause() || (standalone && doomed) ? failure.value_or(lost) : lost,
        absl::ZeroDuration());
}

void AgentCore::Fail(const Cause& cause) {
  if (!state_.has_failure() || Outranks(cause, state_.failure())) {
    *state_.mutable_failure() = cause;
    must_send_ = true;
  }
  if (signals_sent_.empty()) SignalWorkers(SIGTERM);
}

void AgentCore::SignalWorkers(int signal, bool they_have_it) {
  if (!state_.busy() || !signals_sent_.insert(signal).second) return;
  if (!kill_at_) kill_at_ = now() + config_.timeouts.grace;
  effects_.emplace_back(StopWorkers{they_have_it ? 0 : signal});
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
  const bool own =
      state_.has_failure() &&
      (!state_.has_stop_cause() || state_.stop_cause().summary() == state_.failure().summary());
  const Cause& cause = own ? state_.failure() : state_.stop_cause();
  return (own || state_.has_stop_cause()) && !IsFree(cause) ? std::optional(cause) : std::nullopt;
}

void AgentCore::ExitIfDone() {
  // If a standalone coordinator dies now, its successor can learn the verdict only from the agents.
  if (!outcome_ || state_.busy()) return;
  bool stays = link_ == Link::kUp;
  if (state_.has_verdict() && !(in_process_ && IsOn(Guard::kHostOutstaysTheOthers))) {
    stays = now() - verdict_came_ < (stays                            ? kReleasePatience
                                     : config_.standalone_coordinator ? config_.timeouts.lease
                                                                      : absl::ZeroDuration());
  }
  if (stays && now() < exit_by_) return;
  exited_ = true;
  if (!outcome_->has_cause()) {
    effects_.emplace_back(Say{"the job succeeded", Say::Scope::kVerbose});
    effects_.emplace_back(Exit{.history = history_.entries()});
    return;
  }
  const Cause& cause = outcome_->cause();
  const std::optional<Cause> untold = KnownFailure();
  if (untold && untold->has_rank() && !state_.has_verdict() &&
      last_restart_said_ < state_.generation() && untold->summary() != cause.summary()) {
    effects_.emplace_back(Say{DescribeCause(*untold)});
  }
  const auto& told = outcome_->history();
  const bool counted = !told.empty() && told.rbegin()->cause().summary() == cause.summary();
  const std::string message = DescribeEnd(cause, counted ? *told.rbegin() : v1::Generation());
  effects_.emplace_back(Say{message, state_.has_verdict() ? Say::Scope::kJob : Say::Scope::kNode});
  effects_.emplace_back(Exit{cause, message, history_.entries()});
}

}  // namespace ptlaunch::agent
