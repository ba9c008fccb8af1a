#include "tests/protocol/referee.h"

#include <algorithm>

#include "absl/strings/str_cat.h"
#include "lib/job/timesheet.h"

namespace ptlaunch::sim {
namespace {

using v1::Cause;

// For the ticket that a node was shown, whatever the order that carried it.
const v1::Ticket& TicketIn(const v1::Directive& directive) {
  if (directive.has_run()) return directive.run();
  return directive.has_stop() ? directive.stop().ticket() : directive.wait().running();
}

}  // namespace

void Referee::Require(bool holds, std::string_view violation) {
  if (holds || !violation_.empty()) return;
  violation_ = violation;
  timeline_.Note(absl::StrCat("VIOLATION: ", violation));
}

Referee::GenerationKey Referee::KeyOf(const v1::Ticket& ticket) {
  return {ticket.generation(), ticket.coordinator_id()};
}

// The documented lease. A new coordinator owes every node a full lease from its own start.
bool Referee::InContact(const Node& node) const {
  const Contact& contact = node.contact;
  return node.alive &&
         timeline_.now() - contact.heard.value_or(coordinator_started_) < timeouts_.lease &&
         !(contact.closed && timeline_.now() - *contact.closed >= timeouts_.redial);
}

void Referee::CoordinatorStarted() {
  coordinator_started_ = timeline_.now();
  newest_heard_of_.clear();
  runs_with_verdict_.clear();
}

void Referee::CoordinatorEnded(bool by_fault) {
  CoordinatorTicked();
  for (auto& [id, node] : nodes_) {
    Require(by_fault || !node.contact.owed_code || node.verdict_came,
            "nodes disagree on the result: the coordinator left before a node had the verdict");
    node.contact = {};
  }
}

void Referee::CoordinatorTicked() {
  for (auto& [id, node] : nodes_) {
    if (InContact(node)) continue;
    node.lapsed = true;
    if (!node.verdict_came || !node.alive) node.contact.owed_code.reset();
  }
}

void Referee::Heard(const v1::AgentState& state) {
  CoordinatorTicked();
  Contact& contact = nodes_.at(state.node().agent_id()).contact;
  if (state.sequence() <= contact.sequence) return;
  contact.sequence = state.sequence();
  contact.heard = timeline_.now();
  contact.closed.reset();
  if (state.has_leaving() || state.has_verdict()) return;
  for (const v1::Ticket& ticket : {state.ticket(), state.spare_of()}) {
    if (ticket.generation() > newest_heard_of_[ticket.run_id()].generation())
      newest_heard_of_[ticket.run_id()] = ticket;
  }
}

void Referee::StreamClosed(uint64_t id) {
  Contact& contact = nodes_.at(id).contact;
  if (!contact.closed) contact.closed = timeline_.now();
}

void Referee::Told(uint64_t id, const v1::Directive& directive) {
  Node& node = nodes_.at(id);
  node.contact.turned_away =
      directive.has_reject() ||
      (directive.has_release() && newest_heard_of_[node.known.run_id()].generation() == 0);
  if (directive.has_run()) CheckTicket(id, directive.run());
  if (directive.has_reject()) CheckNotDisplaced(node, directive.reject());
  if (directive.has_stop()) {
    CheckNotDisplaced(node, directive.stop().cause());
    Require(hung_ || directive.stop().cause().kind() != Cause::HANG,
            "a healthy job was called hung");
  }
  if (!directive.has_verdict()) return;
  CheckNotDisplaced(node, directive.verdict().cause());
  if (node.known.generation() > 0 && runs_with_verdict_.insert(node.known.run_id()).second)
    OweVerdict(node.known.run_id(), directive.verdict().cause().exit_code());
}

void Referee::CheckTicket(uint64_t id, const v1::Ticket& ticket) {
  const Node& node = nodes_.at(id);
  const auto [entry, is_new] = generations_.try_emplace(KeyOf(ticket), ticket.world_size());
  Generation& generation = entry->second;
  if (is_new) {
    CheckNoOlderWorkers(ticket);
    const int64_t origin = ticket.started_ms() - WallOf(ticket.timesheet().spent());
    Require(time_origins_.try_emplace(ticket.run_id(), origin).first->second == origin,
            "a run's timesheet has lost or gained time");
    newest_heard_of_[ticket.run_id()] = ticket;
    if (ticket.run_started_ms() >= live_.run_started_ms()) live_ = ticket;
  }
  Require(generation.world_size == ticket.world_size(), "a generation has two sizes");
  for (int rank = ticket.base_rank(); rank < ticket.base_rank() + node.nproc; ++rank) {
    Require(rank >= 0 && rank < ticket.world_size(), "a rank is outside the world");
    Require(generation.holders.emplace(rank, id).first->second == id, "two agents have one rank");
  }
  Require(ticket.restarts_used() <= settings_.max_restarts(), "the budget is overdrawn");
  Require(ticket.restarts_used() < ticket.generation() && ticket.restarts_used() <= faults_,
          "a failure was charged twice");
  if (node.known.generation() == 0 || KeyOf(node.known) == KeyOf(ticket)) return;
  Require(ticket.run_id() == node.known.run_id(), "a node of one run was given work in another");
  Require(ticket.generation() > node.known.generation() &&
              ticket.restarts_used() >= node.known.restarts_used(),
          "the generation number or the restart count went back");
}

void Referee::CheckNoOlderWorkers(const v1::Ticket& ticket) {
  const GenerationKey newest = KeyOf(newest_heard_of_[ticket.run_id()]);
  for (const auto& [id, node] : nodes_) {
    // A coordinator knows of the nodes that it has heard, and of the newest generation's members.
    const bool is_known = node.contact.heard || KeyOf(node.ran) == newest;
    Require(node.running == 0 || node.ran.run_id() != ticket.run_id() || !is_known ||
                !InContact(node) || node.contact.turned_away,
            "connected nodes run two generations at once");
  }
}

void Referee::CheckNotDisplaced(const Node& node, const Cause& cause) {
  const std::string& summary = cause.summary();
  const bool written_off = summary.starts_with("this node was out of contact") ||
                           summary.contains(node.hostname + " was out of contact");
  Require(embedded_ || node.lapsed || node.running == 0 || KeyOf(node.ran) != KeyOf(live_) ||
              !written_off,
          "an earlier run displaced the live one");
}

void Referee::OweVerdict(uint64_t run_id, int code) {
  for (auto& [id, node] : nodes_) {
    // A new host cannot wait for a spare that it has never heard of.
    if (embedded_ && !node.contact.heard) continue;
    if (node.known.generation() > 0 && node.known.run_id() == run_id && InContact(node) &&
        !node.leaving && !node.verdict_came && !node.contact.turned_away)
      node.contact.owed_code = code;
  }
}

void Referee::NodeStarted(uint64_t id, int nproc, Duration all_died) {
  nodes_[id] = {.nproc = nproc, .all_died = all_died};
}

void Referee::Sent(const v1::AgentState& state) {
  Node& node = nodes_.at(state.node().agent_id());
  node.hostname = state.node().hostname();
  node.leaving |= state.has_leaving();
  node.lapsed |= state.has_stop_cause();
  // A node that a user or its own time limit takes out of the job has an exit code of its own.
  if (state.has_leaving() && state.leaving().kind() != Cause::NODE_LOST)
    Dismissed(state.node().agent_id());
}

void Referee::Dismissed(uint64_t id) {
  nodes_.at(id).leaving = true;
  nodes_.at(id).contact.owed_code.reset();
}

void Referee::Received(uint64_t id, const v1::Directive& directive) {
  Node& node = nodes_.at(id);
  node.last_received = timeline_.now();
  if (const v1::Ticket& ticket = TicketIn(directive);
      !node.leaving && ticket.generation() > node.known.generation())
    node.known = ticket;
  if (!directive.has_verdict() || node.verdict_came) return;
  node.verdict_came = timeline_.now();
  if (!directive.verdict().history().empty()) {
    const v1::Generation& last = *directive.verdict().history().rbegin();
    Require(node.leaving || stop_requested_ || Milliseconds(last.started_ms()) >= node.all_died,
            "a resubmitted job was given the verdict of the dead one");
  }
}

void Referee::WorkersStarted(uint64_t id, const v1::Ticket& ticket) {
  Node& node = nodes_.at(id);
  Require(node.running == 0 && ticket.generation() > node.ran.generation(),
          "an agent runs two generations, or one twice");
  node.ran = ticket;
  node.running = node.nproc;
  node.lapsed = false;
}

void Referee::WorkerEnded(uint64_t id, int local_rank, bool succeeded) {
  Node& node = nodes_.at(id);
  --node.running;
  if (succeeded) generations_[KeyOf(node.ran)].succeeded.insert(node.ran.base_rank() + local_rank);
}

void Referee::NodeExited(uint64_t id, int code) {
  Node& node = nodes_.at(id);
  Require(node.running == 0, "an agent left its workers behind");
  Require(code != 0 || std::ranges::any_of(generations_,
                                           [](const auto& entry) {
                                             const Generation& generation = entry.second;
                                             return std::ssize(generation.succeeded) ==
                                                    generation.world_size;
                                           }),
          "an agent exited 0, though not all ranks had succeeded");
  // Contact goes both ways: a node may be heard by the coordinator, and yet hear nothing itself.
  const bool hears = timeline_.now() - node.last_received < timeouts_.lease;
  if ((InContact(node) && hears) || node.verdict_came)
    Require(node.contact.owed_code.value_or(code) == code, "nodes disagree on the result");
  const Duration since = std::max(node.verdict_came.value_or(timeline_.now()), kStorm);
  Require(timeline_.now() - since < timeouts_.grace + timeouts_.lease,
          "a node stayed long after the verdict");
  NodeCrashed(id);
}

void Referee::NodeCrashed(uint64_t id) {
  Node& node = nodes_.at(id);
  node.alive = false;
  node.running = 0;
  node.contact.owed_code.reset();
}

}  // namespace ptlaunch::sim
