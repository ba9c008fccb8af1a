#include "launcher/coordinator/coordinator_core.h"

#include <algorithm>
#include <tuple>
#include <utility>

#include "absl/strings/str_cat.h"
#include "launcher/coordinator/placement.h"
#include "lib/job/cause.h"
#include "lib/job/guards.h"
#include "lib/text/text.h"

namespace ptlaunch::coordinator {

namespace {

using v1::Cause;

// A generation that lasts this long resets the back-off.
constexpr absl::Duration kHealthyGeneration = absl::Minutes(1);
constexpr absl::Duration kLongestBackoff = absl::Minutes(5);

}  // namespace

CoordinatorCore::CoordinatorCore(Config config)
    : config_(std::move(config)),
      roster_(config_.settings),
      worker_store_(config_.settings.worker_store()) {}

std::vector<Effect> CoordinatorCore::Handle(absl::Duration now, const Event& event) {
  clock_.Advance(now);
  std::visit([this](const auto& alternative) { On(alternative); }, event);
  Advance();
  return std::exchange(effects_, {});
}

void CoordinatorCore::On(const Tick&) {
  while (Node* node = roster_.FindExpired(clock_.now())) Expire(*node);
  GiveUpOnVacancies();
  exchanges_.Expire(clock_.now());
  if (phase_ == Phase::kStopping) exchanges_.FailWhereExited(clock_.now(), exited_);
}

void CoordinatorCore::Advance() {
  for (const AgentId id : exchanges_.TakeWoken(clock_.now())) {
    if (Node* node = roster_.Find(id)) Tell(*node);
  }
  if (!survey_ && LooksHung()) StartSurvey();
  if (survey_) FinishSurvey();
  if (ShouldGrow()) Grow();
  bool news = false;
  if (InGeneration() && swept_count_ == member_count()) {
    Settle();
    news = true;
  }
  if (backoff_until_ && clock_.now() >= *backoff_until_) {
    backoff_until_.reset();
    news = true;
  }
  if (ShouldForm()) Form();
  if (phase_ == Phase::kOpeningStore && store_port_ &&
      (roster_.lingering_count() == 0 || !IsOn(Guard::kWaitForOlderWorkers)))
    Start();
  // Otherwise the next ticket, or the verdict, brings it.
  if (news && phase_ == Phase::kForming) TellAll();
  ReleaseIfAllHaveVerdict();
}

bool CoordinatorCore::LastCallIsOver() {
  if (!last_call_) last_call_ = clock_.now() + config_.timeouts.last_call;
  return clock_.now() >= *last_call_;
}

bool CoordinatorCore::ShouldForm() {
  if (phase_ != Phase::kForming || roster_.version() == misfit_version_) return false;
  const Node* host = roster_.Find(config_.host);
  const int ready = roster_.ready_count();
  if ((!standalone() && (host == nullptr || !host->ready)) ||
      ready < config_.settings.min_nodes()) {
    last_call_.reset();
    return false;
  }
  if (roster_.lingering_count() > 0 && IsOn(Guard::kWaitForOlderWorkers)) return false;
  const bool survivors_are_back = has_run() && ready == std::ssize(roster_.nodes());
  return (ready >= config_.settings.max_nodes() || survivors_are_back || LastCallIsOver()) &&
         !backoff_until_;
}

bool CoordinatorCore::ShouldGrow() {
  if (phase_ != Phase::kRunning || roster_.version() == misfit_version_) return false;
  const int room = config_.settings.max_nodes() - member_count();
  if (room == 0 || roster_.ready_count() == 0 || swept_count_ > 0 || !vacancies_.empty()) {
    last_call_.reset();
    return false;
  }
  return roster_.ready_count() >= room || LastCallIsOver();
}

topology::Result<Selection> CoordinatorCore::Select() {
  std::vector<const Node*> nodes;
  for (const auto& [id, node] : roster_.nodes()) {
    if (node.ready || node.ticket) nodes.push_back(&node);
  }
  std::ranges::sort(nodes, {}, [this](const Node* node) {
    return std::tuple(node->id() != config_.host, !node->veteran, node->arrival);
  });
  std::vector<const v1::AgentState*> candidates(nodes.size());
  std::ranges::transform(nodes, candidates.begin(), [](const Node* node) { return &node->state; });
  return SelectMembers(config_.settings, std::move(candidates));
}

void CoordinatorCore::Grow() {
  const auto selection = Select();
  const int64_t added = selection ? std::ssize(selection->members) - member_count() : 0;
  if (added > 0)
    return Fail(MakeCause(Cause::NODES_JOINED, absl::StrCat(Count(added, "node"), " joined")), 0);
  misfit_version_ = roster_.version();
}

void CoordinatorCore::Form() {
  const auto selection = Select();
  if (!selection) {
    misfit_ = selection.error().text;
    misfit_version_ = roster_.version();
    if (!has_run() && roster_.ready_count() >= config_.settings.max_nodes())
      Finish(MakeCause(Cause::BAD_SETUP, misfit_));
    return;
  }
  const std::vector<const v1::AgentState*>& members = selection->members;
  v1::Ticket shared;
  shared.set_coordinator_id(config_.coordinator_id);
  shared.set_generation(next_generation_);
  shared.set_restarts_used(restarts_used_);
  shared.set_worker_store(worker_store_);
  shared.set_mics_intra_size(selection->mics_intra_size);
  shared.set_warning(selection->warning);
  shared.set_started_ms(UnixMillis());
  const bool has_run_id = latest_ && latest_->run_id() != 0;
  shared.set_run_id(has_run_id ? latest_->run_id() : config_.coordinator_id);
  shared.set_run_started_ms(has_run_id ? latest_->run_started_ms()
                                       : latest_.value_or(shared).started_ms());
  std::vector<v1::Ticket> tickets = MakeTickets(members, shared);
  Enter(tickets.front());
  phase_ = Phase::kOpeningStore;

  std::set<std::string> addresses;
  for (int i = 0; i < member_count(); ++i) {
    Node& member = *roster_.Find(members[i]->node().agent_id());
    member.ticket = std::move(tickets[i]);
    roster_.Refresh(member);
    const auto& interfaces = member.state.route().interface_addresses();
    addresses.insert(interfaces.begin(), interfaces.end());
    addresses.insert(member.peer_address);
  }
  open_store_.set_generation(generation());
  open_store_.set_worker_store(worker_store_);
  open_store_.mutable_member_addresses()->Assign(addresses.begin(), addresses.end());
  Tell(*roster_.Find(members[0]->node().agent_id()));
}

// Takes any ticket of the generation.
void CoordinatorCore::Enter(const v1::Ticket& shared) {
  shared_ = shared;
  next_generation_ = std::max(next_generation_, generation() + 1);
  started_ = clock_.now();
  swept_count_ = succeeded_count_ = stopped_ranks_ = failed_ranks_ = 0;
  independent_.reset();
  store_port_.reset();
  exited_.assign(shared_.world_size(), false);
  activity_counts_ = {member_count()};
  last_call_.reset();
  backoff_until_.reset();
}

void CoordinatorCore::Start() {
  phase_ = Phase::kRunning;
  latest_ = shared_;
  for (auto& [id, node] : roster_.nodes()) {
    node.veteran = node.ticket.has_value();
    if (node.ticket) node.ticket->set_store_port(*store_port_);
  }
  history_.Record(StartOf(shared_));
  effects_.emplace_back(Say{
      absl::StrCat("generation ", generation(), " starts: ", Count(shared_.world_size(), "rank"),
                   " on ", Count(member_count(), "node")),
      /*log_only=*/true});
  TellAll();
}

void CoordinatorCore::TakeReport(Node& member) {
  const v1::AgentState& state = member.state;
  if (phase_ == Phase::kOpeningStore) {
    if (state.store_generation() == generation() && member.ticket->node_rank() == 0)
      store_port_ = state.store_port();
    return;
  }
  // The member's ticket may still be on the way.
  if (state.generation() != generation() && IsOn(Guard::kIgnoreReportsOfOtherGenerations)) return;
  worker_store_ |= state.store_unfit() || state.failure().kind() == Cause::OLD_STORE_CLIENT;
  if (state.has_stop_cause() && phase_ == Phase::kRunning) Fail(state.stop_cause(), 0);
  if (state.has_failure()) Fail(state.failure(), member.id());
  member.outlived_failure = phase_ == Phase::kStopping;
  --activity_counts_[std::exchange(member.activity, state.activity())];
  ++activity_counts_[member.activity];
  exchanges_.Update(clock_.now(), state, *member.ticket);
  if (survey_ && state.survey() == survey_->id && survey_->answered.insert(member.id()).second) {
    for (const v1::Stack& stack : state.stacks()) survey_->stacks.Add(stack);
  }
  for (const int rank : state.exited_ranks()) {
    if (rank >= 0 && rank < std::ssize(exited_)) exited_[rank] = true;
  }
  if (!state.busy()) MarkSwept(member);
}

void CoordinatorCore::Fail(const Cause& cause, AgentId reporter) {
  const bool first = phase_ == Phase::kRunning;
  // An agent repeats its failure with the evidence, which may have moved the blame within its node.
  const bool adds_evidence = cause.has_rank() && cause_.has_rank() &&
                             (reporter == blamed_ || cause.rank() == cause_.rank());
  // Ranks that were being stopped for another reason explain nothing, however they end.
  const bool is_open =
      !IsFree(cause_) && cause_.kind() != Cause::STOP_REQUESTED && cause_.kind() != Cause::HANG;
  if (!first && !adds_evidence && !(is_open && Outranks(cause, cause_))) return;
  cause_ = cause;
  blamed_ = reporter;
  if (!first) return;
  phase_ = Phase::kStopping;
  for (const AgentId id : std::exchange(overdue_, {}))
    roster_.SetLease(*roster_.Find(id), clock_.now());
  TellAll();
}

void CoordinatorCore::MarkSwept(Node& member) {
  if (std::exchange(member.swept, true)) return;
  ++swept_count_;
  const v1::AgentState& state = member.state;
  for (int64_t i = 0, rank = member.ticket->base_rank(); i < state.node().nproc(); ++i, ++rank) {
    if (rank >= 0 && rank < std::ssize(exited_)) exited_[rank] = true;
  }
  if (state.generation() != generation()) return;
  if (state.succeeded()) ++succeeded_count_;
  stopped_ranks_ += state.stopped_workers();
  failed_ranks_ += state.failed_workers();
  if (!independent_ && state.failure().has_rank() && !LooksLikeVictim(state.failure()))
    independent_ = state.failure();
}

void CoordinatorCore::Settle() {
  if (succeeded_count_ == member_count()) {
    RecordEnd(nullptr, false);
    return Finish(std::nullopt);
  }
  if (phase_ == Phase::kRunning) {
    // An agent stops its workers unasked only for a failure or to leave, and reports either.
    cause_ = MakeCause(Cause::NODE_LOST, "a node ended its workers and gave no reason");
  }
  if (independent_ && LooksLikeVictim(cause_)) cause_ = *independent_;
  std::vector<Node*> leaving;
  for (auto& [id, node] : roster_.nodes()) {
    if (!node.state.has_leaving()) continue;
    leaving.push_back(&node);
    // A scheduler's signal may end a node's workers, and so their peers, before its agent has it.
    if (node.ticket && node.state.leaving().kind() == Cause::NODE_SIGNALLED &&
        LooksLikeVictim(cause_))
      cause_ = node.state.leaving();
  }
  const bool host_stays = !std::ranges::contains(leaving, config_.host, &Node::id);
  const bool enough_stay =
      std::ssize(roster_.nodes()) - std::ssize(leaving) >= config_.settings.min_nodes();
  const bool charged =
      !IsFree(cause_) && !(cause_.kind() == Cause::NODE_SIGNALLED && host_stays && enough_stay);
  if (cause_.no_restart() || stop_requested_ || (charged && !HasBudget())) {
    RecordEnd(&cause_, false);
    return Finish(stop_requested_ && !charged ? StopRequested() : cause_);
  }

  if (charged) {
    ++restarts_used_;
    const absl::Duration base = config_.timeouts.backoff;
    backoff_ = clock_.now() - started_ >= kHealthyGeneration
                   ? base
                   : std::max(base, std::min(2 * backoff_, kLongestBackoff));
    if (backoff_ > absl::ZeroDuration()) backoff_until_ = clock_.now() + backoff_;
  }
  RecordEnd(&cause_, charged);
  v1::Directive ended;
  *ended.mutable_ended() = history_.entries().back();
  ended_.emplace(ended, ended);
  ended_generation_ = ended.ended().generation();
  Disband();
  for (Node* node : leaving) {
    if (!node->state.busy()) Release(*node);
  }
}

void CoordinatorCore::RecordEnd(const Cause* cause, bool charged) {
  v1::Generation entry = StartOf(shared_);
  entry.set_ended_ms(UnixMillis());
  if (cause != nullptr) *entry.mutable_cause() = *cause;
  entry.set_charged(charged);
  entry.set_restarts_used(restarts_used_);
  entry.set_stopped_ranks(stopped_ranks_);
  entry.set_failed_ranks(failed_ranks_);
  history_.Record(std::move(entry));
  effects_.emplace_back(
      Say{absl::StrCat("generation ", generation(),
                       cause == nullptr ? " succeeded" : " ended: " + Printable(cause->summary())),
          /*log_only=*/true});
}

void CoordinatorCore::Disband() {
  phase_ = Phase::kForming;
  recovering_ = false;
  vacancies_.clear();
  exchanges_ = {};
  for (auto& [id, node] : roster_.nodes()) {
    node.ticket.reset();
    node.swept = node.outlived_failure = false;
    node.activity = v1::AgentState::ACTIVE;
    roster_.Refresh(node);
  }
}

void CoordinatorCore::Finish(std::optional<Cause> cause) {
  if (InGeneration()) *verdict_.add_history() = history_.entries().back();
  if (cause) *verdict_.mutable_cause() = *std::move(cause);
  v1::Directive brief;
  *brief.mutable_verdict() = verdict_;
  v1::Directive full = brief;
  full.mutable_verdict()->mutable_history()->Assign(history_.entries().begin(),
                                                    history_.entries().end());
  verdict_news_.emplace(brief, full);
  phase_ = Phase::kFinished;
  vacancies_.clear();
  exchanges_ = {};
  if (std::exchange(recovering_, false) && standalone() && !stop_requested_) DismissNodesOfNoRun();
  for (auto& [id, node] : roster_.nodes()) {
    const absl::Duration lease = absl::Milliseconds(node.state.node().lease_ms());
    if (overdue_.erase(id) == 1) {
      roster_.SetLease(node, clock_.now());
    } else if (node.stream != 0) {
      roster_.SetLease(node, std::max(node.expires, clock_.now() + lease));
    }
  }
  TellAll();
}

}  // namespace ptlaunch::coordinator
