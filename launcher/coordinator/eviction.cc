#include "launcher/coordinator/eviction.h"

#include <algorithm>
#include <string>
#include <utility>

#include "absl/strings/str_cat.h"
#include "lib/failure/cause.h"
#include "lib/text/text.h"

namespace ptlaunch::coordinator {
namespace {

// The coordinator ends with the hosting node. So where that node cannot hand the job over, or would
// stop a generation that runs without it, the node stays and only serves.
bool HostMayLeave(const JobState& job, const Node& host) {
  if (job.phase() == Phase::kOpeningStore || (job.workers_running() && !host.member_rank))
    return false;
  if (job.successors.CanHandOver(job.roster)) return true;
  return !host.fit &&
         (job.config.settings.static_ranks() ||
          (job.run.last_started() && job.roster.fit_count() < job.config.settings.min_nodes()));
}

}  // namespace

bool HasTrustedSpare(const JobState& job) {
  return job.roster.ready_count() > 0 &&
         std::ranges::any_of(job.roster.nodes(), [&](const auto& entry) {
           return entry.second.ready && !IsLastResort(entry.second, job.ledger);
         });
}

std::optional<v1::Cause> TakeComplaints(JobState& job, const Node& node) {
  const v1::AgentState& state = node.state;
  const v1::Health& health = state.health();
  if (health.grade() == v1::Health::FAULTY)
    job.ledger.Distrust(state.node(), v1::HostRecord::SICK, health.finding());
  if (health.grade() == v1::Health::UNFIT && !job.ledger.IsEvictedAsSick(state.node().hostname()))
    job.unjudged.try_emplace(node.id(), state.node(), health.finding());
  // A request that comes with a failure may be every rank's, so it is judged with the failure.
  if (state.replacement_reason().empty() || !node.member_rank || state.has_failure() ||
      state.generation() != job.generation->number() ||
      !job.ledger.Distrust(state.node(), v1::HostRecord::ACCUSED, state.replacement_reason()))
    return std::nullopt;
  if (!job.workers_running() || job.generation->shared().checks_pairs() || !HasTrustedSpare(job))
    return std::nullopt;
  return NodeEvicted(state.node().hostname(), state.replacement_reason());
}

void JudgeUnfitNodes(JobState& job) {
  if (job.unjudged.empty()) return;
  const bool is_alone = job.config.settings.max_nodes() == 1 && job.roster.size() <= 1;
  if (!is_alone && std::ssize(job.unjudged) > job.roster.fit_count()) return;
  for (const auto& [id, complaint] : std::exchange(job.unjudged, {})) {
    const auto& [host, finding] = complaint;
    job.ledger.Distrust(host, v1::HostRecord::SICK, finding);
    if (!job.ledger.IsEvictedAsSick(host.hostname()))
      job.ledger.NoteEvicted(host, /*node_rank=*/0, finding);
  }
}

std::vector<Node*> NodesToDismiss(JobState& job, Node* reporter) {
  if (job.outcome || job.recovery) return {};
  std::vector<Node*> sick;
  Node* host = job.embedded() ? job.roster.Find(*job.config.host) : nullptr;
  for (Node* node : {reporter == host ? nullptr : reporter, host}) {
    if (node != nullptr && node->state.health().grade() == v1::Health::UNFIT) sick.push_back(node);
  }
  // A generation in which some members have finished is about to end by itself.
  const bool is_finishing = job.workers_running() && job.generation->ended_count() > 0;
  if (job.roster.sound_count() >= job.config.settings.min_nodes() && !is_finishing) {
    for (const AgentId id : job.roster.faulty()) sick.push_back(job.roster.Find(id));
  }
  std::erase_if(sick, [&](const Node* node) {
    return node->draining || node->state.has_leaving() ||
           (node == host && !HostMayLeave(job, *host));
  });
  return sick;
}

void NoteSwaps(JobState& job) {
  Seating& seating = job.formation.seating();
  for (const auto& [id, node] : job.roster.nodes()) {
    const std::optional<int> former = seating.RankOf(id);
    if (former && !node.member_rank && node.fit && IsLastResort(node, job.ledger))
      job.ledger.NoteEvicted(node.state.node(), *former, node.state.health().finding());
  }
  seating.Reset(job.generation->size());
  for (const auto& [id, node] : job.roster.nodes()) {
    if (!node.member_rank) continue;
    seating.Seat(*node.member_rank, id, node.state.node().hostname());
    job.ledger.NoteSeated(node.state.node().hostname());
  }
}

std::optional<absl::Duration> PatienceForNodes(const JobState& job) {
  const int total = job.config.total_nodes;
  const int min_nodes = job.config.settings.min_nodes();
  if (total == 0 || job.roster.fit_count() >= min_nodes) return std::nullopt;
  const std::optional<Inheritance>& inherited = job.config.inheritance;
  const int possible = inherited ? inherited->succession.present() +
                                       inherited->succession.absent() - inherited->proven_gone
                                 : total;
  if (possible - job.roster.unfit_so_far() < min_nodes) return absl::ZeroDuration();
  if (!job.run.last_started() || job.successors.in_doubt()) return std::nullopt;
  return job.successors.any_silent() ? job.config.timeouts.last_lease : job.config.timeouts.lease;
}

v1::Cause TooFewNodes(const JobState& job) {
  v1::Cause cause = MakeCause(v1::Cause::NODE_LOST, "nodes have left");
  const auto& history = job.run.history().entries();
  if (!history.empty() && history.back().has_cause()) {
    cause = history.back().cause();
  } else {
    for (const v1::HostRecord& record : job.ledger.content().records()) {
      if (record.standing() == v1::HostRecord::SICK)
        cause = NodeEvicted(record.host(), record.reason());
    }
  }
  if (history.empty() && !job.unjudged.empty()) {
    const auto& [host, finding] = job.unjudged.begin()->second;
    cause = NodeEvicted(host.hostname(), finding);
  }
  // The other nodes of a job that is being cancelled get the same signal.
  if (job.config.total_nodes > 1 && cause.kind() != v1::Cause::NODE_SIGNALLED) {
    absl::StrAppend(cause.mutable_summary(), "; the job needs ",
                    Count(job.config.settings.min_nodes(), "node"), ", and no spare is left");
  }
  return cause;
}

}  // namespace ptlaunch::coordinator
