#include "agent/core/agent_core.h"

#include <algorithm>
#include <csignal>
#include <iterator>
#include <utility>

#include "absl/strings/str_cat.h"
#include "agent/core/epilogue.h"
#include "agent/core/outage.h"
#include "lib/failure/cause.h"
#include "lib/job/capabilities.h"
#include "lib/os/signals.h"
#include "lib/text/text.h"

namespace ptlaunch::agent {
namespace {

using v1::Cause;

// Long enough for a message to reach the coordinator, and for its answer to come back.
constexpr absl::Duration kShortPatience = absl::Seconds(1);
// After a failure that looks like a victim's, the other workers are left alone for a survey. These
// limits matter only if the coordinator falls silent: before its first word, and after it.
constexpr absl::Duration kLongestOwnHold = absl::Seconds(4);
constexpr absl::Duration kLongestOrderedHold = absl::Seconds(12);
// In a job of up to this many nodes, new steps are reported each second and not only each
// heartbeat.
constexpr int kMostNodesForFreshFigures = 64;

}  // namespace

AgentCore::AgentCore(Config config)
    : config_(std::move(config)),
      coordinator_place_(config_.endpoint),
      arrivals_(config_.node.nproc()),
      waiting_(Waiting(absl::ZeroDuration(), config_)),
      chronicle_(config_),
      checkup_(config_) {
  *state_.mutable_settings() = config_.settings;
  *state_.mutable_node() = config_.node;
  state_.mutable_node()->set_lease_ms(absl::ToInt64Milliseconds(config_.timeouts.lease));
  v1::Policy& policy = *state_.mutable_policy();
  policy.set_last_call_ms(absl::ToInt64Milliseconds(config_.timeouts.last_call));
  policy.set_last_lease_ms(absl::ToInt64Milliseconds(config_.timeouts.last_lease));
  policy.set_backoff_ms(absl::ToInt64Milliseconds(config_.timeouts.backoff));
  policy.set_evict_after(config_.care.evict_after);
  policy.set_crash_loop(config_.care.crash_loop);
}

const v1::Ticket& AgentCore::newest_ticket() const {
  return state_.spare_of().generation() > state_.ticket().generation() ? state_.spare_of()
                                                                       : state_.ticket();
}

AgentCore::Phase AgentCore::phase() const {
  if (exited_) return Phase::kExited;
  if (departure_.outcome()) return Phase::kLeaving;
  return waiting_ ? Phase::kWaiting : Phase::kInGeneration;
}

std::vector<Effect> AgentCore::Handle(absl::Duration now, const Event& event) {
  if (phase() == Phase::kExited) return {};
  clock_.Advance(now);
  const auto on = [this](const auto& alternative) { On(alternative); };
  if (!term_hold_.Keep(clock_.now(), event)) std::visit(on, event);
  for (const Event& released : term_hold_.Release(clock_.now())) std::visit(on, released);
  if (steps_ && (generation_->has_failure() || generation_->stop_cause() || state_.has_leaving()))
    steps_->NoteStop(clock_.monotonic());
  UpdateActivity();
  UpdateHealth();
  if (link_.phase() != CoordinatorLink::Phase::kDown && std::exchange(must_send_, false))
    SendState();
  if (!busy() && departure_.IsDue(clock_.now(), config_, link_)) Exit();
  return std::exchange(effects_, {});
}

void AgentCore::SendState() {
  state_.set_sequence(state_.sequence() + 1);
  v1::AgentState state = state_;
  if (generation_) generation_->CopyTo(now(), state, /*with_answered=*/!link_.up());
  if (auto span = steps_ ? steps_->SpanAt(clock_.monotonic()) : std::nullopt)
    *state.mutable_steps() = *std::move(span);
  // The coordinator waits for a busy node, and so gets the check's result before it decides.
  if (checkup_.is_pending()) state.set_busy(true);
  chronicle_.CopyTo(state, /*link_is_new=*/!link_.up());
  if (state.shows_work()) state.set_sent_us(absl::ToInt64Microseconds(clock_.monotonic()));
  arrivals_.MoveTo(clock_.monotonic(), state);
  has_figures_ = false;
  // The state goes out before any signal to the workers, so that the coordinator hears of a failure
  // before it hears of the failures that stopping the workers causes on other nodes.
  effects_.emplace(effects_.begin(), std::move(state));
}

// A newer state may replace an unsent one, so `ping` stays set until a directive comes.
void AgentCore::Ping() {
  state_.set_ping(true);
  link_.Pinged(now());
  must_send_ = true;
}

void AgentCore::UpdateActivity() {
  auto stall = busy() ? generation_->progress().StallAt(now(), config_.timeouts) : std::nullopt;
  must_send_ |= stall.has_value() != state_.has_stall();
  state_.clear_stall();
  if (stall) *state_.mutable_stall() = *std::move(stall);
  if (config_.timeouts.hang == absl::ZeroDuration()) return;
  const auto activity =
      generation_ ? generation_->ActivityAt(now(), config_.timeouts) : v1::AgentState::FINISHED;
  must_send_ |= activity != state_.activity();
  state_.set_activity(activity);
}

void AgentCore::UpdateHealth() {
  must_send_ |= std::exchange(was_checking_, checkup_.is_pending()) != checkup_.is_pending();
  const v1::Health health = checkup_.health();
  const v1::Health& known = state_.health();
  if (health.grade() == known.grade() && health.finding() == known.finding()) return;
  if (health.grade() != v1::Health::SOUND && health.finding() != known.finding())
    effects_.emplace_back(Say{"warning: " + Printable(health.finding())});
  must_send_ = true;
  state_.clear_health();
  if (health.grade() != v1::Health::SOUND) *state_.mutable_health() = health;
}

void AgentCore::Check(const std::vector<CheckHealth>& checks) {
  effects_.insert(effects_.end(), checks.begin(), checks.end());
}

void AgentCore::On(const DevicesChecked& checked) { checkup_.Take(checked); }

void AgentCore::On(const CommandChecked& checked) { checkup_.Take(now(), checked); }

void AgentCore::On(const HoldingsChanged& changed) {
  *state_.mutable_holdings() = changed.holdings;
  must_send_ = true;
}

void AgentCore::On(const ReplacementAsked& asked) {
  if (!busy()) return;
  const std::string reason =
      generation_->is_check()
          ? asked.reason
          : absl::StrCat("rank ", asked.rank, " asked that ", config_.node.hostname(),
                         " be replaced", asked.reason.empty() ? "" : ": ", asked.reason);
  if (!generation_->AskForReplacement(reason)) return;
  must_send_ = true;
  if (!generation_->is_check()) effects_.emplace_back(Say{Printable(reason)});
}

void AgentCore::On(const Tick&) {
  Check(checkup_.OnTick(now(), phase() == Phase::kWaiting && waiting_->unlimited() && !busy()));
  if (busy()) WatchGracePeriod();
  if (auto entry =
          busy() && steps_ ? chronicle_.ProgressIfDue(clock_.monotonic(), *steps_) : std::nullopt)
    effects_.emplace_back(*std::move(entry));
  if (busy() && generation_->HoldIsOver(now())) StopWorkersOnce();
  const bool hurries = has_figures_ && state_.ticket().node_count() <= kMostNodesForFreshFigures &&
                       link_.SincePing(now()) >= absl::Seconds(1);
  if (hurries || link_.SincePing(now()) >= config_.timeouts.heartbeat) Ping();
  if (link_.IsSilentFor(now(), config_.timeouts.lease)) {
    effects_.emplace_back(Redial{});
    On(Disconnected{absl::StrCat("no answer for ", InSeconds(config_.timeouts.lease))});
  }
  if (phase() == Phase::kLeaving) return;
  // A spare follows the members' rules for a lost coordinator, so that it does not outlast its job.
  const bool is_in_a_run = phase() == Phase::kInGeneration || state_.has_ticket() ||
                           state_.has_spare_of() || (config_.is_closed && was_admitted_);
  if (!link_.up() && is_in_a_run) return WatchAbsentCoordinator();
  if (phase() == Phase::kWaiting) WatchWait();
}

void AgentCore::On(const Connected& connected) {
  link_.Opened(now(), connected);
  dialled_place_ = connected.place.empty() ? config_.endpoint : connected.place;
  *state_.mutable_route() = connected.route;
  arrivals_.ForgetClock();
  Ping();
}

void AgentCore::On(const Disconnected& disconnected) {
  link_.Closed(now(), disconnected);
  if (waiting_) waiting_->LinkClosed(now(), config_);
}

void AgentCore::On(const v1::Directive& directive) {
  // The Connector follows this order, and to the agent the coordinator is still away.
  if (directive.has_moved()) return;
  link_.Heard(now());
  state_.set_ping(false);
  TakeRequests(directive);
  switch (directive.order_case()) {
    case v1::Directive::kWait:
      return Wait(directive.wait());
    case v1::Directive::kOpenStore:
      if (phase() != Phase::kLeaving &&
          directive.open_store().generation() > last_store_requested_) {
        last_store_requested_ = directive.open_store().generation();
        effects_.emplace_back(directive.open_store());
      }
      return;
    case v1::Directive::kRun:
      return Run(directive.run());
    case v1::Directive::kStop:
      return Stop(directive);
    case v1::Directive::kVerdict:
      return TakeVerdict(directive.verdict());
    case v1::Directive::kRelease:
      if (phase() == Phase::kLeaving) departure_.ExitBy(now());
      return;
    case v1::Directive::kReject: {
      Cause cause = directive.reject();
      if (cause.kind() == Cause::JOIN_REFUSED) {
        cause.set_summary(
            absl::StrCat("cannot join the job at ", config_.endpoint, ": ", cause.summary()));
      }
      lost_coordinator_ = chronicle_.may_fail_over() || cause.summary() == HostWasLost().summary();
      Leave(cause, absl::ZeroDuration());
      return RefuseCalls("the coordinator has turned this node away");
    }
    case v1::Directive::kMoved:
    case v1::Directive::ORDER_NOT_SET:
      return;
  }
}

// Handles what a directive holds besides its order.
void AgentCore::TakeRequests(const v1::Directive& directive) {
  must_send_ |= directive.probe();
  coordinator_inquires_ = Can(directive, v1::INQUIRIES);
  if (directive.has_clock()) arrivals_.Measure(clock_.monotonic(), directive.clock());
  if (directive.capabilities() != 0) {
    was_admitted_ = true;
    coordinator_place_ = dialled_place_;
  }
  const Chronicle::Role role{
      .hosts_coordinator = link_.in_process(),
      .tells_of_restart = link_.in_process() ||
                          (generation_ && directive.ended().generation() == generation_number()),
      .is_leaving = phase() == Phase::kLeaving,
      .has_verdict = departure_.has_verdict()};
  std::ranges::move(chronicle_.Take(directive, role), std::back_inserter(effects_));
  if (generation_ && generation_->number() ==
                         std::max(directive.run().generation(), directive.stop().generation())) {
    for (const v1::Answer& answer : directive.answers()) {
      for (AnswerWorker& reply : generation_->offers().Settle(answer)) {
        effects_.emplace_back(std::move(reply));
        must_send_ = true;
      }
    }
    if (!directive.notice().empty() && generation_->NoteNotice(directive.notice()))
      effects_.emplace_back(Say{"warning: " + Printable(directive.notice()), Say::Scope::kJob});
  }
  if (directive.survey() != last_survey_) {
    state_.clear_survey();
    state_.clear_stacks();
    state_.clear_records();
    last_survey_ = directive.survey();
    if (last_survey_ != 0) effects_.emplace_back(CollectStacks{last_survey_});
  }
  if (phase() == Phase::kLeaving) return;
  const absl::Duration patience = config_.timeouts.grace + kReleasePatience;
  if (directive.drain()) {
    return Leave(directive.has_dismissal() ? directive.dismissal()
                                           : NodeCause(Cause::NODE_DRAINED, "", " was drained"),
                 patience);
  }
  // A coordinator of the first release knows nothing of health, and would give this node ranks.
  const bool has_place = directive.has_run() || directive.has_open_store() || directive.has_wait();
  if (state_.health().grade() == v1::Health::UNFIT && has_place &&
      !Can(directive, v1::HOST_RECORDS) && !link_.in_process())
    Leave(NodeEvicted(config_.node.hostname(), state_.health().finding()), patience);
}

void AgentCore::Wait(const v1::Directive::Wait& wait) {
  if (phase() == Phase::kLeaving) return;
  if (wait.running().generation() > state_.spare_of().generation())
    *state_.mutable_spare_of() = wait.running();
  if (!waiting_) waiting_.emplace(now(), config_);
  if (auto notice = waiting_->Take(now(), wait, config_, link_))
    effects_.emplace_back(*std::move(notice));
}

void AgentCore::Run(const v1::Ticket& ticket) {
  if (ticket.generation() <= generation_number() || busy() || phase() == Phase::kLeaving) return;
  EnterGeneration(ticket.generation(), config_.node.nproc(), ticket.checks_pairs());
  *state_.mutable_ticket() = ticket;
  steps_.emplace(clock_.monotonic(), ticket);
  chronicle_.history().Record(StartOf(ticket));
  effects_.emplace_back(Say{
      absl::StrCat("generation ", ticket.generation(), " starts: node rank ", ticket.node_rank(),
                   " of ", ticket.node_count(), " runs ranks ", ticket.base_rank(), " to ",
                   ticket.base_rank() + config_.node.nproc() - 1, " of ", ticket.world_size(),
                   ", with the store at ", ticket.store_address(), " port ", ticket.store_port()),
      Say::Scope::kVerbose});
  if (!ticket.warning().empty() &&
      ticket.warning() != std::exchange(last_warning_, ticket.warning()))
    effects_.emplace_back(
        Say{absl::StrCat("warning: ", Printable(ticket.warning())), Say::Scope::kJob});
  effects_.emplace_back(StartWorkers{ticket});
}

void AgentCore::Stop(const v1::Directive& directive) {
  const v1::Directive::Stop& stop = directive.stop();
  // The coordinator may have replaced the ticket with this order before the ticket was sent.
  if (stop.generation() > generation_number() && !busy()) {
    EnterGeneration(stop.generation(), /*nproc=*/0);
    if (stop.has_ticket()) *state_.mutable_ticket() = stop.ticket();
  }
  if (!generation_ || stop.generation() != generation_->number()) return;
  if (!generation_->stop_cause()) {
    must_send_ = true;  // This shows that the node did not cause the failure by vanishing.
    effects_.emplace_back(Say{absl::StrCat("generation ", stop.generation(),
                                           " stops: ", Printable(stop.cause().summary())),
                              Say::Scope::kVerbose});
  }
  generation_->SetStopCause(stop.cause());
  const Cause::Kind kind = stop.cause().kind();
  if (!IsFree(stop.cause()) && kind != Cause::STOP_REQUESTED && kind != Cause::NODE_SIGNALLED)
    Check(checkup_.OnFailure(/*is_own=*/false));
  stop.hold() ? generation_->Hold(now(), kLongestOrderedHold) : StopWorkersOnce();
  if (stop.left_behind()) {
    RefuseCalls("the job has gone on without this node");
  } else if (!Can(directive, v1::ANSWERS_WHILE_STOPPING)) {
    RefuseCalls("this coordinator is too old to run the call in the grace period");
  }
}

void AgentCore::TakeVerdict(const v1::Verdict& verdict) {
  if (departure_.has_verdict()) return;
  departure_.TakeVerdict(now(), verdict, link_);
  for (const v1::Generation& entry : verdict.history()) chronicle_.history().Record(entry);
  // Every node sends the verdict back, so the copy leaves out whatever grows with the job.
  v1::Verdict& copy = *state_.mutable_verdict();
  if (verdict.has_cause()) *copy.mutable_cause() = verdict.cause();
  if (verdict.cause().evidence().has_diagnosis()) copy.mutable_cause()->clear_evidence();
  must_send_ = true;
  Check(checkup_.Interrupt());
  StopWorkersOnce();
  RefuseCalls("the job has finished");
  if (!state_.has_ticket() && !verdict.has_cause())
    effects_.emplace_back(Say{"the job has finished without this spare, which ran no worker"});
}

void AgentCore::EnterGeneration(int64_t number, int nproc, bool is_check) {
  Check(checkup_.Interrupt());
  const auto learnt = generation_ ? generation_->progress().gaps() : Progress::LongestGaps();
  generation_.emplace(now(), number, nproc, learnt, is_check);
  steps_.reset();
  arrivals_.Clear();
  waiting_.reset();
  state_.clear_spare_of();
}

void AgentCore::On(const StoreOpened& opened) {
  state_.set_store_generation(opened.generation);
  state_.set_store_port(opened.port);
  must_send_ = true;
}

void AgentCore::On(const StoreUnfit& unfit) {
  if (unfit.generation != generation_number()) return;
  generation_->SetStoreUnfit();
  must_send_ = true;
  if (unfit.old_client) {
    Fail(MakeCause(Cause::OLD_STORE_CLIENT,
                   "the workers use torch 2.1 or older, so rank 0 will host the store; "
                   "--store worker skips this step"));
  }
}

void AgentCore::On(const WorkerExited& exited) {
  if (const auto failure = generation_->TakeExit(now(), exited, state_.ticket(), config_))
    Fail(*failure);
}

void AgentCore::On(const WorkersGone& gone) {
  generation_->TakeEnd(gone);
  const bool is_last = state_.ticket().restarts_used() >= config_.settings.max_restarts();
  if (phase() != Phase::kLeaving) Check(checkup_.OnWorkersGone(now(), is_last));
  must_send_ = true;
}

void AgentCore::On(const Unkillable& unkillable) {
  const Cause cause =
      NodeCause(Cause::NODE_LOST, "",
                " leaves the job, because SIGKILL does not end " + unkillable.processes);
  effects_.emplace_back(Say{cause.summary()});
  generation_->GiveUpOnWorkers();
  must_send_ = true;
  Leave(cause, config_.timeouts.grace + kReleasePatience);
}

void AgentCore::On(const WorkerAsked& asked) {
  const std::string error =
      busy() ? generation_->offers().Add(asked, state_.ticket(), config_.node.nproc())
             : "the generation has ended";
  if (!error.empty()) effects_.emplace_back(RefuseCall(asked.call, error));
  must_send_ |= error.empty();
}

void AgentCore::On(const Progressed& progressed) {
  if (generation_) generation_->progress().Note(now(), progressed.sign);
}

void AgentCore::On(const HeldUp& held) {
  if (busy()) generation_->progress().Excuse(now(), held.holdup);
}

void AgentCore::On(const Stepped& stepped) {
  if (!busy()) return;
  const Sign sign = stepped.is_heartbeat ? Sign::kHeartbeat : Sign::kStep;
  generation_->progress().Note(now(), sign, stepped.step.count());
  const bool was_sound = generation_->pace().bad_loss().empty();
  generation_->pace().Take(now(), stepped);
  must_send_ |= was_sound && !generation_->pace().bad_loss().empty();
  steps_->Take(stepped);
  has_figures_ = true;
}

void AgentCore::On(const Saved& saved) {
  if (!busy()) return;
  steps_->Take(saved);
  has_figures_ = true;
}

void AgentCore::On(const v1::Arrivals& arrivals) {
  if (!busy()) return;
  arrivals_.Add(arrivals);
  has_figures_ = true;
}

void AgentCore::On(const TimeoutLogged&) {
  must_send_ |= busy() && generation_->NoteLoggedTimeout(now());
}

void AgentCore::On(const DumpSignalled& signalled) {
  if (signalled.generation != generation_number()) return;
  generation_->SetDumpSignalled();
  must_send_ = true;
}

void AgentCore::On(const StacksCollected& collected) {
  if (collected.survey != last_survey_) return;
  state_.set_survey(collected.survey);
  state_.mutable_stacks()->Assign(collected.stacks.begin(), collected.stacks.end());
  state_.mutable_records()->Assign(collected.records.begin(), collected.records.end());
  must_send_ = true;
  std::vector<Cause> failures;
  for (const v1::Records& records : collected.records) {
    if (auto failure = generation_->TakeRecords(records, state_.ticket(), config_))
      failures.push_back(*std::move(failure));
  }
  for (const Cause& failure : failures) Fail(failure);
}

void AgentCore::On(const StopSignalled& signalled) {
  departure_.Hurry();
  // A second Ctrl-C means "now". A second SIGTERM does not, because SLURM sends two at a time
  // limit.
  if (signalled.signal == SIGINT && !first_interrupt_) first_interrupt_ = now();
  if (signalled.signal == SIGINT && now() - *first_interrupt_ >= absl::Seconds(1)) {
    if (busy()) effects_.emplace_back(KillWorkers{});
    return departure_.ExitBy(now() + kShortPatience);
  }
  SignalWorkers(signalled.signal, signalled.workers_have_it);
  Cause cause =
      NodeCause(Cause::NODE_SIGNALLED, "ptlaunch on ", " got " + SignalName(signalled.signal));
  cause.set_signal(signalled.signal);
  cause.set_exit_code(kExitSignalBase + signalled.signal);
  Leave(cause, PatienceForOthers());
}

void AgentCore::On(const KeeperDied&) {
  departure_.Hurry();
  if (busy()) {
    generation_->NoteSignal(SIGKILL, absl::InfiniteDuration());
    effects_.emplace_back(KillWorkers{});
  }
  Leave(NodeCause(Cause::NODE_LOST, "ptlaunch on ", " was killed"), kShortPatience);
}

void AgentCore::On(const CannotGoOn& cannot) { Leave(cannot.cause, PatienceForOthers()); }

// While other nodes' workers save their state, they may need this node's store and coordinator.
absl::Duration AgentCore::PatienceForOthers() const {
  const bool others_have_workers = !waiting_ && !departure_.has_verdict();
  return others_have_workers ? config_.timeouts.grace + kReleasePatience : kShortPatience;
}

void AgentCore::WatchGracePeriod() {
  if (generation_->KillIsDue(now())) effects_.emplace_back(KillWorkers{});
  // Other workers may be waiting for a worker that has exited, and the coordinator can end their
  // wait. Reporting at a tick keeps a quick stop from costing a message for each worker.
  must_send_ |= generation_->TakeNewsOfExits();
  // The coordinator gets the first half of the grace period to answer, and the workers get the
  // second half to save without it. A lease may be longer than that, so the agent pings more often.
  const absl::Duration grace = config_.timeouts.grace;
  const absl::Duration left = generation_->GraceLeft(now());
  if (left > grace) return;
  if (link_.SincePing(now()) >= grace / 8) Ping();
  const bool is_away = !link_.up() || link_.IsSilentFor(now(), std::max(grace / 4, kShortPatience));
  if (is_away && left <= grace / 2) RefuseCalls("the coordinator cannot be reached");
}

void AgentCore::WatchWait() {
  if (waiting_->unlimited()) return;
  if (const auto timeout = waiting_->TimedOut(now(), config_, link_)) {
    Leave(*timeout, kShortPatience);
  } else if (link_.up()) {
    if (waiting_->NeedsFreshReason(now(), config_) && !state_.ping()) Ping();
  } else if (auto notice = waiting_->NoticeIfDue(now(), config_, link_)) {
    effects_.emplace_back(*std::move(notice));
  }
}

void AgentCore::WatchAbsentCoordinator() {
  if (link_.SinceUp(now()) < config_.timeouts.redial) return;
  const Outage outage{.config = config_,
                      .link = link_,
                      .place = coordinator_place_,
                      .generation = phase() == Phase::kInGeneration ? &*generation_ : nullptr,
                      .restarts_used = newest_ticket().restarts_used(),
                      .may_fail_over = chronicle_.may_fail_over(),
                      .successor_needs_proof = chronicle_.successor_needs_proof()};
  if (const std::optional<Cause> cause = outage.CauseToLeave(now())) {
    lost_coordinator_ = true;
    Leave(*cause, absl::ZeroDuration());
    RefuseCalls("the coordinator was lost");
  } else if (link_.ShouldTellOfOutage()) {
    effects_.emplace_back(Say{outage.Notice()});
  }
}

void AgentCore::Fail(const Cause& cause) {
  must_send_ |= generation_->Fail(cause);
  if (!IsFree(cause)) Check(checkup_.OnFailure(/*is_own=*/true));
  // The culprit may be one of the other workers, and a signal would destroy the evidence.
  const bool is_victim = cause.symptom() != v1::NO_SYMPTOM && coordinator_inquires_;
  // The coordinator may want to see whether the other workers fail in the same way.
  const v1::Streak& streak = chronicle_.ledger().streak();
  const bool repeats = streak.length() > 0 && streak.exit_code() == cause.exit_code() && link_.up();
  (is_victim || repeats) && !cause.no_restart() ? generation_->Hold(now(), kLongestOwnHold)
                                                : StopWorkersOnce();
}

void AgentCore::SignalWorkers(int signal, bool they_have_it) {
  if (generation_ && generation_->NoteSignal(signal, now() + config_.timeouts.grace))
    effects_.emplace_back(StopWorkers{they_have_it ? 0 : signal});
}

void AgentCore::StopWorkersOnce() {
  if (generation_ && !generation_->was_signalled()) SignalWorkers(SIGTERM);
}

// No coordinator will answer the workers. A worker that kept waiting would be killed before it had
// saved its state.
void AgentCore::RefuseCalls(std::string_view reason) {
  if (!busy()) return;
  std::ranges::move(
      generation_->offers().RefuseAll(absl::StrCat("the workers are stopping, and ", reason)),
      std::back_inserter(effects_));
}

// `patience` is how long the agent waits for its release, if its workers are gone by then.
void AgentCore::Leave(const Cause& cause, absl::Duration patience) {
  departure_.ExitBy(now() + patience);
  if (!departure_.Leave(cause)) return;
  *state_.mutable_leaving() = cause;
  Check(checkup_.Interrupt());
  must_send_ = true;
  StopWorkersOnce();
}

// A cause about this node, whose summary has the hostname between the two texts.
Cause AgentCore::NodeCause(Cause::Kind kind, std::string_view before,
                           std::string_view after) const {
  Cause cause = MakeCause(kind, absl::StrCat(before, config_.node.hostname(), after));
  cause.set_hostname(config_.node.hostname());
  return cause;
}

void AgentCore::Exit() {
  exited_ = true;
  const Epilogue epilogue{.departure = departure_,
                          .chronicle = chronicle_,
                          .generation = generation_ ? &*generation_ : nullptr,
                          .steps = steps(),
                          .newest_ticket = newest_ticket(),
                          .config = config_,
                          .now = clock_.monotonic(),
                          .is_in_contact = link_.up(),
                          .was_admitted = was_admitted_,
                          .lost_coordinator = lost_coordinator_};
  std::ranges::move(epilogue.Effects(), std::back_inserter(effects_));
}

}  // namespace ptlaunch::agent
