#include "launcher/coordinator/coordinator_core.h"

#include <algorithm>
#include <tuple>
#include <utility>

#include "absl/strings/str_cat.h"
#include "launcher/coordinator/admission.h"
#include "launcher/coordinator/placement.h"
#include "lib/job/cause.h"
#include "lib/text/text.h"

namespace ptlaunch::coordinator {
namespace {

using v1::Cause;

v1::Directive WaitFor(std::string_view subject, std::string_view detail) {
  v1::Directive directive;
  directive.mutable_wait()->set_subject(subject);
  directive.mutable_wait()->set_detail(detail);
  return directive;
}

v1::Directive Released() {
  v1::Directive directive;
  directive.mutable_release();
  return directive;
}

v1::Directive WaitForRank(const Node& holder) {
  return WaitFor(absl::StrCat("node rank ", holder.state.node().node_rank(), " to become free"),
                 absl::StrCat(holder.state.node().hostname(), " holds it, and may be gone"));
}

Cause CoordinatorWasLost() {
  return MakeCause(Cause::NODE_LOST, "the node that hosted the coordinator was lost");
}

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
}

void CoordinatorCore::On(const StreamClosed& closed) {
  // A stream that its agent has already replaced belongs to no node.
  Node* node = roster_.FindByStream(closed.stream);
  if (node == nullptr) return;
  roster_.SetStream(*node, 0);
  roster_.SetLease(*node, std::min(node->expires, clock_.now() + config_.timeouts.redial));
}

void CoordinatorCore::On(const StateReceived& received) {
  const v1::AgentState& state = received.state;
  Node* node = roster_.Find(state.node().agent_id());
  if (node != nullptr && state.sequence() <= node->state.sequence()) return;
  if (node == nullptr) node = Admit(received);
  if (node == nullptr) return;

  if (node->stream != 0 && node->stream != received.stream) {
    effects_.emplace_back(CloseStream{node->stream});
  }
  node->state = state;
  node->peer_address = received.peer_address;
  node->heard = clock_.now();
  roster_.SetStream(*node, received.stream);
  roster_.SetLease(*node, clock_.now() + absl::Milliseconds(state.node().lease_ms()));
  overdue_.erase(node->id());
  next_generation_ =
      std::max({next_generation_, state.generation() + 1, state.store_generation() + 1});
  AnswerChallengers(*node);

  const AgentId id = node->id();
  if (phase_ == Phase::kFinished) {
    // The host goes last, because the coordinator ends with it.
    if (state.verdict_seen() && id != config_.host) Release(*node);
  } else {
    if (node->ticket) TakeReport(*node);
    if (state.has_leaving()) HandleLeaving(*node);
  }
  if (Node* staying = roster_.Find(id)) Tell(*staying);
}

Node* CoordinatorCore::Admit(const StateReceived& received) {
  const v1::AgentState& state = received.state;
  const StreamId stream = received.stream;
  const bool ran_here = state.ticket().coordinator_id() == config_.coordinator_id;
  if (state.has_leaving() || state.verdict_seen()) {
    effects_.emplace_back(Send{stream, Released()});
    return nullptr;
  }
  if (phase_ == Phase::kFinished && !ran_here) {
    // Most likely it belongs to the next job of a batch script, which will use this port.
    effects_.emplace_back(Send{stream, WaitFor("the port", "the job that has it is ending")});
    return nullptr;
  }
  if (const auto objection = FindObjection(config_.settings, state)) {
    Refuse(stream, state.node(), *objection);
    return nullptr;
  }
  if (config_.settings.static_ranks()) {
    if (state.node().node_rank() == 0 && state.node().agent_id() != config_.host) {
      Refuse(stream, state.node(),
             "node rank 0 is already taken by the node that listens there; give each node its own "
             "--node-rank, and each job its own port");
      return nullptr;
    }
    if (Node* holder = roster_.FindByStaticRank(state.node().node_rank())) {
      // A duplicate, or the replacement of a node that died silently? The holder's answer tells.
      holder->challengers.insert(stream);
      Tell(*holder);
      effects_.emplace_back(Send{stream, WaitForRank(*holder)});
      return nullptr;
    }
  }
  if (state.has_ticket() && !ran_here && !CarryOnFrom(state)) {
    Reject(stream, CoordinatorWasLost());
    return nullptr;
  }
  return &roster_.Add(state);
}

// Takes over the restart count of the coordinator that this one replaces, if any budget is left.
bool CoordinatorCore::CarryOnFrom(const v1::AgentState& state) {
  const v1::Ticket& ticket = state.ticket();
  if (ticket.restarts_used() >= config_.settings.max_restarts()) return false;
  if (generation_ != 0 || ticket.restarts_used() < restarts_used_) return true;
  restarts_used_ = ticket.restarts_used() + 1;
  worker_store_ |= ticket.worker_store();
  restart_.emplace();
  restart_->set_ended_generation(ticket.generation());
  *restart_->mutable_cause() = CoordinatorWasLost();
  restart_->set_restarts_used(restarts_used_);
  restart_->set_charged(true);
  return true;
}

void CoordinatorCore::Reject(StreamId stream, const Cause& cause) {
  v1::Directive directive;
  *directive.mutable_reject() = cause;
  effects_.emplace_back(Send{stream, std::move(directive)});
  effects_.emplace_back(CloseStream{stream});
}

void CoordinatorCore::Refuse(StreamId stream, const v1::Node& newcomer, const std::string& reason) {
  Reject(stream, MakeCause(Cause::JOIN_REFUSED, reason));
  effects_.emplace_back(
      Say{Printable(absl::StrCat("refused a node on ", newcomer.hostname(), ": ", reason))});
}

void CoordinatorCore::AnswerChallengers(Node& holder) {
  if (holder.challengers.empty() || holder.state.has_leaving()) return;
  const std::string reason = absl::StrCat(
      "node rank ", holder.state.node().node_rank(), " is already taken by ",
      holder.state.node().hostname(),
      "; give each node its own --node-rank, or stop a launcher that is left from an earlier job");
  for (const StreamId stream : std::exchange(holder.challengers, {})) {
    Reject(stream, MakeCause(Cause::JOIN_REFUSED, reason));
  }
  effects_.emplace_back(Say{Printable(absl::StrCat("refused a node: ", reason))});
}

void CoordinatorCore::HandleLeaving(Node& node) {
  const Cause cause = node.state.leaving();
  if (InGeneration()) {
    if (!IsNeeded(node)) return Release(node);
    // An agent announces this before it touches its workers, so it explains no earlier failure.
    if (phase_ == Phase::kRunning) Fail(cause, node.id());
  } else if ((cause.kind() == Cause::BAD_SETUP && node.ticket) ||
             (cause.kind() == Cause::RENDEZVOUS_TIMED_OUT && node.id() == config_.host)) {
    Finish(cause);
  } else {
    Release(node);
  }
}

// Whether the generation cannot end well without the node. Node rank 0 serves the store.
bool CoordinatorCore::IsNeeded(const Node& node) const {
  if (!InGeneration() || !node.ticket) return false;
  const bool done = node.swept && node.state.succeeded();
  return !done || node.ticket->node_rank() == 0 || node.id() == config_.host;
}

bool CoordinatorCore::LossWouldEndJob(const Node& node) const {
  return phase_ == Phase::kRunning && IsNeeded(node) && !HasBudget();
}

void CoordinatorCore::Expire(Node& node) {
  // torchrun would keep a job whose workers are healthy, so a hiccup must not end it here.
  const absl::Duration last_chance = node.heard + config_.timeouts.last_lease;
  if (LossWouldEndJob(node) && clock_.now() < last_chance) {
    roster_.SetLease(node, last_chance);
    overdue_.insert(node.id());
    effects_.emplace_back(Say{Printable(
        absl::StrCat("lost contact with ", node.Name(), "; the job ends unless it is back within ",
                     InSeconds(absl::Ceil(last_chance - clock_.now(), absl::Seconds(1)))))});
    return;
  }
  const bool already_explained = phase_ == Phase::kStopping &&
                                 (node.swept || node.outlived_failure || node.state.has_leaving());
  if (IsNeeded(node) && !already_explained) {
    const std::string how =
        node.stream == 0
            ? "its connection closed"
            : absl::StrCat("silent for ",
                           InSeconds(absl::Floor(clock_.now() - node.heard, absl::Seconds(1))));
    Cause cause = MakeCause(Cause::NODE_LOST, absl::StrCat(node.Name(), " was lost: ", how));
    cause.set_hostname(node.state.node().hostname());
    Fail(cause, node.id());
  }
  Remove(node);
}

void CoordinatorCore::Release(Node& node) {
  if (node.stream != 0) effects_.emplace_back(Send{node.stream, Released()});
  Remove(node);
}

void CoordinatorCore::Remove(Node& node) {
  if (node.stream != 0) effects_.emplace_back(CloseStream{node.stream});
  for (const StreamId stream : node.challengers) {
    v1::Directive ask_again = WaitForRank(node);
    ask_again.set_probe(true);
    effects_.emplace_back(Send{stream, std::move(ask_again)});
  }
  if (node.ticket && InGeneration()) MarkSwept(node);
  if (node.ticket && phase_ == Phase::kOpeningStore) Disband();  // No worker has started.
  overdue_.erase(node.id());
  roster_.Remove(node);
}

void CoordinatorCore::Advance() {
  if (ShouldGrow()) Grow();
  if (InGeneration() && swept_count_ == member_count_) Settle();
  if (ShouldForm()) Form();
  if (phase_ == Phase::kFinished && roster_.nodes().size() == 1) {
    Node& last = roster_.nodes().begin()->second;
    if (last.state.verdict_seen()) Release(last);
  }
}

bool CoordinatorCore::LastCallIsOver() {
  if (!last_call_) last_call_ = clock_.now() + config_.timeouts.last_call;
  return clock_.now() >= *last_call_;
}

bool CoordinatorCore::ShouldForm() {
  if (phase_ != Phase::kForming || roster_.version() == misfit_version_) return false;
  const Node* host = roster_.Find(config_.host);
  const int ready = roster_.ready_count();
  if (host == nullptr || !host->ready || ready < config_.settings.min_nodes()) {
    last_call_.reset();
    return false;
  }
  const bool survivors_are_back = host->veteran && ready == std::ssize(roster_.nodes());
  return ready >= config_.settings.max_nodes() || survivors_are_back || LastCallIsOver();
}

bool CoordinatorCore::ShouldGrow() {
  if (phase_ != Phase::kRunning || roster_.version() == misfit_version_) return false;
  const int room = config_.settings.max_nodes() - member_count_;
  if (room == 0 || roster_.ready_count() == 0 || swept_count_ > 0) {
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
  const int64_t added = selection ? std::ssize(selection->members) - member_count_ : 0;
  if (added > 0)
    return Fail(MakeCause(Cause::NODES_JOINED, absl::StrCat(Count(added, "node"), " joined")), 0);
  misfit_version_ = roster_.version();
}

void CoordinatorCore::Form() {
  const auto selection = Select();
  if (!selection) {
    misfit_ = selection.error().text;
    misfit_version_ = roster_.version();
    if (roster_.ready_count() >= config_.settings.max_nodes())
      Finish(MakeCause(Cause::BAD_SETUP, misfit_));
    return;
  }
  const std::vector<const v1::AgentState*>& members = selection->members;
  member_count_ = static_cast<int>(members.size());
  phase_ = Phase::kOpeningStore;
  generation_ = next_generation_++;
  swept_count_ = succeeded_count_ = stopped_ranks_ = 0;
  last_call_.reset();
  v1::Ticket shared;
  shared.set_coordinator_id(config_.coordinator_id);
  shared.set_generation(generation_);
  shared.set_restarts_used(restarts_used_);
  shared.set_worker_store(worker_store_);
  shared.set_mics_intra_size(selection->mics_intra_size);
  shared.set_warning(selection->warning);
  std::vector<v1::Ticket> tickets = MakeTickets(members, shared);

  std::set<std::string> addresses;
  for (int i = 0; i < member_count_; ++i) {
    Node& member = *roster_.Find(members[i]->node().agent_id());
    member.ticket = std::move(tickets[i]);
    member.swept = member.outlived_failure = false;
    roster_.Refresh(member);
    const auto& interfaces = member.state.route().interface_addresses();
    addresses.insert(interfaces.begin(), interfaces.end());
    addresses.insert(member.peer_address);
  }
  open_store_.set_generation(generation_);
  open_store_.set_worker_store(worker_store_);
  open_store_.mutable_member_addresses()->Assign(addresses.begin(), addresses.end());
  Tell(*roster_.Find(members[0]->node().agent_id()));
}

void CoordinatorCore::Start(int store_port) {
  phase_ = Phase::kRunning;
  for (auto& [id, node] : roster_.nodes()) {
    node.veteran = node.ticket.has_value();
    if (node.ticket) node.ticket->set_store_port(store_port);
  }
  TellAll();
}

void CoordinatorCore::TakeReport(Node& member) {
  const v1::AgentState& state = member.state;
  if (phase_ == Phase::kOpeningStore) {
    if (state.store_generation() == generation_) Start(state.store_port());
    return;
  }
  if (state.generation() != generation_) return;  // Its ticket is still on the way.
  worker_store_ |= state.store_unfit() || state.failure().kind() == Cause::OLD_STORE_CLIENT;
  if (state.has_failure()) Fail(state.failure(), member.id());
  member.outlived_failure = phase_ == Phase::kStopping;
  if (!state.busy()) MarkSwept(member);
}

void CoordinatorCore::Fail(const Cause& cause, AgentId reporter) {
  const bool first = phase_ == Phase::kRunning;
  const bool adds_evidence = reporter == blamed_ && cause.kind() == cause_.kind();
  if (!first && !adds_evidence && !Outranks(cause, cause_)) return;
  cause_ = cause;
  blamed_ = reporter;
  if (!first) return;
  phase_ = Phase::kStopping;
  for (const AgentId id : std::exchange(overdue_, {})) {
    roster_.SetLease(*roster_.Find(id), clock_.now());
  }
  TellAll();
}

void CoordinatorCore::MarkSwept(Node& member) {
  if (std::exchange(member.swept, true)) return;
  ++swept_count_;
  if (member.state.generation() != generation_) return;
  if (member.state.succeeded()) ++succeeded_count_;
  stopped_ranks_ += member.state.stopped_workers();
}

void CoordinatorCore::Settle() {
  if (succeeded_count_ == member_count_) return Finish(std::nullopt);
  if (phase_ == Phase::kRunning) {
    // An agent stops its workers unasked only for a failure or to leave, and reports either.
    cause_ = MakeCause(Cause::NODE_LOST, "a node ended its workers and gave no reason");
  }
  std::vector<Node*> leaving;
  for (auto& [id, node] : roster_.nodes()) {
    if (node.state.has_leaving()) leaving.push_back(&node);
  }
  const bool host_stays = !std::ranges::contains(leaving, config_.host, &Node::id);
  const bool enough_stay =
      std::ssize(roster_.nodes()) - std::ssize(leaving) >= config_.settings.min_nodes();
  const bool charged =
      !IsFree(cause_) && !(cause_.kind() == Cause::NODE_SIGNALLED && host_stays && enough_stay);
  if (cause_.kind() == Cause::BAD_SETUP || (charged && !HasBudget())) return Finish(cause_);

  if (charged) ++restarts_used_;
  restart_.emplace();
  restart_->set_ended_generation(generation_);
  *restart_->mutable_cause() = cause_;
  restart_->set_restarts_used(restarts_used_);
  restart_->set_charged(charged);
  Disband();
  for (Node* node : leaving) Release(*node);
  TellAll();
}

void CoordinatorCore::Disband() {
  phase_ = Phase::kForming;
  for (auto& [id, node] : roster_.nodes()) {
    node.ticket.reset();
    roster_.Refresh(node);
  }
}

void CoordinatorCore::Finish(std::optional<Cause> cause) {
  if (cause && InGeneration()) verdict_.set_stopped_ranks(stopped_ranks_);
  if (cause) *verdict_.mutable_cause() = *std::move(cause);
  phase_ = Phase::kFinished;
  TellAll();
}

v1::Directive CoordinatorCore::DirectiveFor(const Node& node) const {
  v1::Directive directive;
  const v1::Settings& settings = config_.settings;
  if (phase_ == Phase::kFinished) {
    *directive.mutable_verdict() = verdict_;
    return directive;
  }
  if (node.ticket && phase_ == Phase::kStopping) {
    directive.mutable_stop()->set_generation(generation_);
    *directive.mutable_stop()->mutable_cause() = cause_;
    directive.mutable_stop()->mutable_cause()->clear_evidence();
  } else if (node.ticket && phase_ == Phase::kRunning) {
    *directive.mutable_run() = *node.ticket;
  } else if (node.ticket && node.ticket->node_rank() == 0) {
    *directive.mutable_open_store() = open_store_;
  } else if (node.ticket) {
    directive = WaitFor("node rank 0", "it is opening the store");
  } else if (node.state.busy()) {
    directive.mutable_stop()->set_generation(node.state.generation());
    *directive.mutable_stop()->mutable_cause() =
        MakeCause(Cause::NODE_LOST, "this node was out of contact, and its generation has ended");
  } else if (phase_ != Phase::kForming) {
    directive = WaitFor(
        "a place in the job",
        absl::StrCat("it runs on ", Count(member_count_, "node"), ", and this one is a spare"));
    directive.mutable_wait()->set_spare(true);
  } else if (const int missing = settings.min_nodes() - roster_.ready_count(); missing > 0) {
    directive = WaitFor(absl::StrCat(missing, " of ", Count(settings.min_nodes(), "node")),
                        roster_.DescribeMissing());
  } else if (roster_.version() == misfit_version_) {
    directive = WaitFor("more nodes", misfit_);
  } else {
    directive =
        WaitFor(absl::StrCat("up to ", Count(settings.max_nodes(), "node"), " until the last call"),
                roster_.DescribeMissing());
  }
  if (restart_ && restart_->ended_generation() == node.state.generation()) {
    *directive.mutable_restart() = *restart_;
  }
  return directive;
}

void CoordinatorCore::Tell(Node& node) {
  if (node.stream == 0) return;
  v1::Directive directive = DirectiveFor(node);
  directive.set_probe(!node.challengers.empty() && !node.state.has_leaving());
  effects_.emplace_back(Send{node.stream, std::move(directive)});
}

void CoordinatorCore::TellAll() {
  for (auto& [id, node] : roster_.nodes()) Tell(node);
}

}  // namespace ptlaunch::coordinator
