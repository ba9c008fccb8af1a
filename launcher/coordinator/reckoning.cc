#include "launcher/coordinator/reckoning.h"

#include <algorithm>
#include <bit>
#include <csignal>
#include <ranges>
#include <string>
#include <utility>
#include <vector>

#include "absl/strings/str_cat.h"
#include "launcher/coordinator/eviction.h"
#include "lib/failure/cause.h"
#include "lib/failure/signature.h"
#include "lib/text/text.h"

namespace ptlaunch::coordinator {
namespace {

using v1::Cause;

constexpr size_t kMostFindings = 3;
// A script that shows no steps is taken to have made progress if it has run for this long.
constexpr absl::Duration kLongRun = absl::Minutes(5);

bool IsFromWorkers(const Cause& cause) {
  return cause.kind() == Cause::WORKER_EXITED || cause.kind() == Cause::WORKER_SIGNALLED ||
         cause.kind() == Cause::WORKER_NOT_STARTED || cause.kind() == Cause::HANG;
}

// A mismatch is a bug in the script, and a suspect without a finding is only a guess.
bool SinglesOutHost(const Cause& cause) {
  if (cause.hostname().empty()) return false;
  if (!cause.evidence().has_diagnosis()) return !cause.has_rank() || IsOwnFailure(cause);
  const v1::Diagnosis::Finding finding = cause.evidence().diagnosis().finding();
  return finding == v1::Diagnosis::NEVER_ARRIVED || finding == v1::Diagnosis::UNRESPONSIVE;
}

bool IsUnexplained(const Cause& cause) {
  const v1::Diagnosis::Finding finding = cause.evidence().diagnosis().finding();
  return IsFromWorkers(cause) && !IsOwnFailure(cause) &&
         (finding == v1::Diagnosis::ALL_ARRIVED || finding == v1::Diagnosis::NO_FINDING);
}

// A count of steps starts anew in each generation, so it cannot show that work was done again. A
// step that the script states can, unless the script counts anew in each epoch.
bool MadeProgress(const v1::Generation& summary, absl::Duration lasted, const v1::Streak& before) {
  if (!summary.has_pace()) return lasted >= kLongRun;
  const int64_t step = summary.pace().step();
  return !summary.pace().is_stated() || !before.has_best_step() || step > before.best_step() ||
         (step < before.best_step() && lasted >= kLongRun);
}

v1::Streak Extend(v1::Streak streak, const Generation& generation, absl::Duration now,
                  const Cause& cause) {
  if (const std::string signature = SignatureOf(cause); signature != streak.signature()) {
    streak.set_signature(signature);
    streak.set_exit_code(cause.exit_code());
    streak.clear_length();
    streak.clear_without_progress();
  }
  streak.set_length(streak.length() + 1);
  const v1::Generation summary = generation.Summary(now);
  const bool counts =
      IsFromWorkers(cause) && !MadeProgress(summary, now - generation.began(), streak);
  streak.set_without_progress(counts ? streak.without_progress() + 1 : 0);
  if (summary.pace().is_stated())
    streak.set_best_step(std::max(streak.best_step(), summary.pace().step()));
  if (IsUnexplained(cause)) streak.set_unexplained(streak.unexplained() + 1);
  if (IsOwnFailure(cause)) streak.clear_unexplained();
  return streak;
}

// A check that has found nothing is repeated ever more rarely.
bool CallsForPairCheck(const v1::Streak& streak) {
  return streak.unexplained() > 1 &&
         std::has_single_bit(static_cast<unsigned>(streak.unexplained()));
}

// Returns the members with a lasting fault that explains the failure.
std::vector<const Node*> AddFindings(JobState& job, Cause& cause) {
  std::vector<Node*> found = job.roster.Where(
      [](const Node& node) { return node.member_rank && node.state.has_health(); });
  std::ranges::sort(found, {}, [](const Node* node) {
    return std::pair(-node->state.health().grade(), node->member_rank);
  });
  std::vector<const Node*> culprits;
  for (const Node* node : found | std::views::take(kMostFindings)) {
    const v1::Health& health = node->state.health();
    const std::string finding = Printable(health.finding());
    if (!cause.summary().contains(finding)) absl::StrAppend(cause.mutable_summary(), "; ", finding);
    if (health.grade() >= v1::Health::FAULTY &&
        (!SinglesOutHost(cause) || cause.hostname() == node->state.node().hostname()))
      culprits.push_back(node);
  }
  return culprits;
}

void StrikeBlamedHost(JobState& job, const Cause& cause) {
  const std::vector<std::string>& hosts = job.formation.seating().hosts();
  const auto nodes = job.roster.Where(
      [&](const Node& node) { return node.state.node().hostname() == cause.hostname(); });
  v1::Node lost;
  lost.set_hostname(cause.hostname());
  const v1::Node& host = nodes.empty() ? lost : nodes.front()->state.node();
  // A lost node gives way to a spare anyway, and the fault may be in the coordinator's own link.
  if (cause.kind() == Cause::NODE_LOST) return job.ledger.CountFailure(host);
  std::string request;
  for (const Node* node : nodes) {
    if (node->member_rank && node->state.has_failure() && request.empty())
      request = node->state.replacement_reason();
  }
  job.ledger.Strike(host,
                    static_cast<int>(std::ranges::find(hosts, cause.hostname()) - hosts.begin()),
                    SignatureOf(cause), request);
}

}  // namespace

std::optional<absl::Duration> SecondLook(const JobState& job, absl::Duration age) {
  const Cause& cause = *job.generation->blame().cause();
  const v1::Ticket& shared = job.generation->shared();
  if (!IsOwnFailure(cause) || cause.no_restart() || shared.world_size() == 1 ||
      shared.checks_pairs())
    return std::nullopt;
  const bool is_requested = std::ranges::any_of(job.roster.nodes(), [](const auto& entry) {
    return entry.second.member_rank && !entry.second.state.replacement_reason().empty();
  });
  const bool may_evict = shared.host_count() > 1 && job.restarts.has_budget() &&
                         (is_requested || job.ledger.IsOnLastStrike(cause.hostname())) &&
                         HasTrustedSpare(job);
  const v1::Streak& streak = job.ledger.content().streak();
  const int limit = job.config.crash_loop;
  const bool may_end =
      !job.restarts.has_budget() || (limit > 0 && streak.without_progress() + 1 >= limit);
  const bool repeats =
      streak.length() > 0 && streak.exit_code() == cause.exit_code() && cause.signal() != SIGKILL;
  if (!may_evict && !(repeats && (may_end || streak.is_everywhere()))) return std::nullopt;
  // Ranks that take longer to start also reach the same line further apart.
  return std::clamp(age / 2, absl::Seconds(2), absl::Seconds(8));
}

Reckoning Reckon(JobState& job, absl::Duration now, Cause& cause) {
  if (!IsFromWorkers(cause) && cause.kind() != Cause::NODE_LOST &&
      cause.kind() != Cause::LAUNCHER_FAILED)
    return {};
  const Generation& generation = *job.generation;
  const v1::Ticket& shared = generation.shared();
  v1::Streak streak = Extend(job.ledger.content().streak(), generation, now, cause);
  const Generation::Likeness alike =
      IsOwnFailure(cause) ? generation.LikenessOf(streak.signature()) : Generation::Likeness();
  const std::vector<const Node*> sick = AddFindings(job, cause);
  streak.set_is_everywhere(sick.empty() && alike.ranks > 1 &&
                           2 * alike.ranks > shared.world_size() &&
                           (alike.on_several_hosts || shared.host_count() == 1));
  if (!sick.empty()) {
    for (const Node* node : sick) {
      if (!job.ledger.Trusts(node->state.node().hostname()))
        job.ledger.CountFailure(node->state.node());
    }
    if (sick.size() == 1 && cause.hostname().empty())
      cause.set_hostname(sick.front()->state.node().hostname());
    streak.clear_unexplained();
    streak.clear_without_progress();
  } else if (alike.on_several_hosts || streak.is_everywhere()) {
    job.ledger.Retract(streak.signature());
  } else if (SinglesOutHost(cause)) {
    StrikeBlamedHost(job, cause);
  }
  job.ledger.EndTrial();

  const bool swap_is_due = !job.ledger.Trusts(cause.hostname()) && HasTrustedSpare(job);
  const int limit = job.config.crash_loop;
  const Reckoning reckoning{
      .is_crash_loop = limit > 0 && streak.without_progress() >= limit && !swap_is_due,
      .checks_pairs = IsUnexplained(cause) && CallsForPairCheck(streak)};
  if (streak.is_everywhere() && streak.length() > 1) {
    absl::StrAppend(cause.mutable_summary(), "; ",
                    alike.ranks >= shared.world_size()
                        ? "all"
                        : absl::StrCat(alike.ranks, " of ", shared.world_size()),
                    " ranks failed alike, so no host is blamed");
    cause.clear_hostname();
  }
  if (reckoning.is_crash_loop) {
    absl::StrAppend(
        cause.mutable_summary(),
        "; this is a crash loop: the job fails alike and makes no progress (--crash-loop ", limit,
        ")");
  }
  job.ledger.SetStreak(std::move(streak));
  return reckoning;
}

void NoteReturnFromSilence(JobState& job) {
  v1::Streak streak = job.ledger.content().streak();
  streak.set_unexplained(streak.unexplained() + 1);
  job.pair_check_is_due |= CallsForPairCheck(streak);
  job.ledger.SetStreak(std::move(streak));
}

}  // namespace ptlaunch::coordinator
