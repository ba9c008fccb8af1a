#include <algorithm>
#include <utility>

#include "absl/strings/str_cat.h"
#include "launcher/coordinator/admission.h"
#include "launcher/coordinator/coordinator_core.h"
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

}  // namespace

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
  if (node != nullptr && (state.sequence() <= node->state.sequence() ||
                          state.node().nproc() != node->state.node().nproc() ||
                          state.node().node_rank() != node->state.node().node_rank()))
    return;
  if (node == nullptr) node = Admit(received);
  if (node == nullptr) return;

  const bool same_stream = node->stream == received.stream;
  if (node->stream != 0 && !same_stream) effects_.emplace_back(CloseStream{node->stream});
  node->state = state;
  node->peer_address = received.peer_address;
  node->heard = clock_.now();
  roster_.SetStream(*node, received.stream);
  // The hosting node's agent shares this process, so it cannot be lost while this code runs.
  roster_.SetLease(*node, node->id() == config_.host
                              ? absl::InfiniteDuration()
                              : clock_.now() + absl::Milliseconds(state.node().lease_ms()));
  overdue_.erase(node->id());
  next_generation_ = std::max({next_generation_, state.spare_of().generation() + 1,
                               state.generation() + 1, state.store_generation() + 1});
  AnswerChallengers(*node);

  const AgentId id = node->id();
  if (phase_ != Phase::kFinished) {
    if (node->ticket) TakeReport(*node);
    if (state.has_leaving()) HandleLeaving(*node);
  } else if (state.has_verdict()) {
    if (!std::exchange(node->has_verdict, true)) ++verdict_count_;
    // The host goes last, because the coordinator ends with it. Without one, nodes stay until all
    // have the verdict, so that they could tell it to a coordinator that replaces this one.
    if (!standalone() && id != config_.host) Release(*node);
  }
  // A member of a generation is told each change as it happens.
  Node* staying = roster_.Find(id);
  if (staying != nullptr) staying->DropBulk();
  if (staying != nullptr && (state.ping() || !same_stream || !staying->ticket)) Tell(*staying);
}

Node* CoordinatorCore::Admit(const StateReceived& received) {
  const v1::AgentState& state = received.state;
  const StreamId stream = received.stream;
  const v1::Ticket* known = NewestTicket(state);
  const std::optional<RunOrder> order = OrderOf(state);
  const bool ran_here = order == RunOrder::kSame;
  const bool is_open = phase_ != Phase::kFinished;
  const bool has_news = standalone() && known != nullptr && !HasFormed() && is_open;
  const bool matters = ran_here && is_open && (state.busy() || recovering_);
  if ((state.has_leaving() || state.has_verdict()) && !has_news && !matters) {
    effects_.emplace_back(Send{stream, {Released()}});
    return nullptr;
  }
  if (order == RunOrder::kEarlier || (order == RunOrder::kLater && !recovering_)) {
    Reject(stream, JobEndedMeanwhile());
    return nullptr;
  }
  const bool is_ending =
      phase_ == Phase::kFinished ||
      (phase_ == Phase::kStopping && cause_.kind() == Cause::NODE_LOST && !HasBudget());
  if (is_ending && !ran_here) {
    // Most likely it belongs to the next job of a batch script, which will use this port.
    effects_.emplace_back(
        Send{stream,
             {WaitFor(standalone() ? "the job id" : "the port", "the job that has it is ending")}});
    return nullptr;
  }
  if (const auto objection = FindObjection(config_.settings, state)) {
    Refuse(stream, state.node(), *objection);
    return nullptr;
  }
  if (config_.settings.static_ranks()) {
    if (!standalone() && state.node().node_rank() == 0 && state.node().agent_id() != config_.host) {
      Refuse(stream, state.node(),
             "node rank 0 is already taken by the node that listens there; give each node its own "
             "--node-rank, and each job its own port");
      return nullptr;
    }
    if (Node* holder = roster_.FindByStaticRank(state.node().node_rank())) {
      // A duplicate, or the replacement of a node that died silently? The holder's answer tells.
      holder->challengers.insert(stream);
      Tell(*holder);
      effects_.emplace_back(Send{stream, {WaitForRank(*holder)}});
      return nullptr;
    }
  }

  if (!standalone() && known != nullptr && !ran_here &&
      known->restarts_used() >= config_.settings.max_restarts()) {
    Reject(stream, MakeCause(Cause::NODE_LOST, "the node that hosted the coordinator was lost"));
    return nullptr;
  }
  Node& node = roster_.Add(state);
  Adopt(node);
  return &node;
}

void CoordinatorCore::Reject(StreamId stream, const Cause& cause) {
  v1::Directive directive;
  *directive.mutable_reject() = cause;
  effects_.emplace_back(Send{stream, {std::move(directive)}});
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
  if (!node.ticket && node.state.busy()) return;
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

void CoordinatorCore::Expire(Node& node) {
  // torchrun would keep a job whose workers are healthy, so a hiccup must not end it here.
  const absl::Duration last_chance = node.heard + config_.timeouts.last_lease;
  if (phase_ == Phase::kRunning && IsNeeded(node) && !HasBudget() && clock_.now() < last_chance) {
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
  last_to_go_was_lost_ = true;
}

void CoordinatorCore::Release(Node& node) {
  if (node.stream != 0) effects_.emplace_back(Send{node.stream, {Released()}});
  Remove(node);
}

void CoordinatorCore::ReleaseIfAllHaveVerdict() {
  if (phase_ != Phase::kFinished || verdict_count_ < std::ssize(roster_.nodes())) return;
  while (!empty()) Release(roster_.nodes().begin()->second);
}

void CoordinatorCore::Remove(Node& node) {
  if (node.stream != 0) effects_.emplace_back(CloseStream{node.stream});
  for (const StreamId stream : node.challengers) {
    v1::Directive ask_again = WaitForRank(node);
    ask_again.set_probe(true);
    effects_.emplace_back(Send{stream, {std::move(ask_again)}});
  }
  if (node.ticket && InGeneration()) MarkSwept(node);
  if (node.ticket && phase_ == Phase::kOpeningStore) Disband();  // No worker has started.
  if (node.has_verdict) --verdict_count_;
  last_to_go_was_lost_ = false;
  overdue_.erase(node.id());
  roster_.Remove(node);
}

}  // namespace ptlaunch::coordinator
