#include "launcher/coordinator/settlement.h"

#include <utility>

#include "absl/strings/str_cat.h"
#include "launcher/coordinator/eviction.h"
#include "launcher/coordinator/reckoning.h"
#include "lib/failure/cause.h"
#include "lib/failure/checkpoint_errors.h"
#include "lib/text/text.h"

namespace ptlaunch::coordinator {
namespace {

using v1::Cause;

// A check that goes wrong must not cost the job more than its time.
Cause ResultOfPairCheck(JobState& job) {
  const std::optional<Cause>& failure = job.generation->blame().cause();
  const auto named = job.roster.Where([](const Node& node) {
    return node.member_rank && !node.state.replacement_reason().empty();
  });
  if (!named.empty()) {
    Cause cause = MakeCause(Cause::HOSTS_CHECKED, "the pairwise check has singled out " +
                                                      named.front()->state.node().hostname());
    cause.set_hostname(named.front()->state.node().hostname());
    return cause;
  }
  return MakeCause(Cause::HOSTS_CHECKED,
                   failure ? "the pairwise check did not finish: " + failure->summary()
                           : "the pairwise check has singled out no host");
}

// Returns whether the worker has failed of a checkpoint error for which no host is to blame.
bool ExplainByCheckpoints(Cause& cause) {
  const std::string_view error = JobWideCheckpointError(cause.evidence().stderr_tail());
  if (error.empty() || cause.evidence().has_diagnosis()) return false;
  cause.set_summary(Printable(error));
  cause.clear_hostname();
  cause.clear_device();
  return true;
}

}  // namespace

Settlement SettleGeneration(JobState& job, absl::Duration now) {
  Generation& generation = *job.generation;
  Blame& blame = generation.blame();
  if (generation.succeeded()) {
    const std::string loss = job.checkpoints.DescribeLoss();
    if (loss.empty()) return {.ends_job = true};
    return {.ends_job = true,
            .verdict = MakeCause(Cause::LAUNCHER_FAILED,
                                 "the workers succeeded, but their last save is lost: " + loss)};
  }
  const bool was_check =
      generation.shared().checks_pairs() &&
      (!blame.cause() || blame.cause()->has_rank() || blame.cause()->kind() == Cause::HANG);
  if (was_check) {
    return {.cause = ResultOfPairCheck(job),
            .ends_job = job.stop_requested,
            .verdict = StopRequested()};
  }
  // An agent stops its workers unasked only for a failure or to leave, and it reports both.
  blame.ReportIfFirst(MakeCause(Cause::NODE_LOST, "a node ended its workers and gave no reason"));
  bool can_go_on = job.roster.fit_count() >= job.config.settings.min_nodes();
  for (const auto& [id, node] : job.roster.nodes()) {
    if (!node.state.has_leaving()) continue;
    if (node.member_rank) blame.NoteLeaving(node.state.leaving());
    can_go_on &= id != job.config.host || job.HandsOver(node);
  }
  Cause cause = blame.Conclude();
  JudgeUnfitNodes(job);
  const bool is_job_wide =
      cause.kind() == Cause::WORKER_EXITED && !cause.no_restart() && ExplainByCheckpoints(cause);
  const Reckoning reckoning = Reckon(job, now, cause);
  // A cause without a rank would have counted as unexplained, and so led to the pairwise check.
  if (is_job_wide) cause.clear_rank();
  if (std::exchange(job.unjudged, {}).size() > 1) {
    absl::StrAppend(cause.mutable_summary(),
                    "; most nodes fail their checks, so no host is evicted");
  }
  const bool counts = RestartPolicy::Counts(cause, can_go_on);
  // A lost node may come back. A node that has hit a limit would only hit the limit again.
  const bool is_stuck = cause.kind() == Cause::LAUNCHER_FAILED && !can_go_on;
  if (cause.no_restart() || is_stuck || job.stop_requested || reckoning.is_crash_loop ||
      (counts && !job.restarts.has_budget())) {
    return {.cause = cause,
            .ends_job = true,
            .verdict = job.stop_requested && !counts ? StopRequested() : cause};
  }
  const bool charged = counts && PatienceForNodes(job) != absl::ZeroDuration();
  if (charged) job.restarts.Charge(now, now - generation.began());
  job.pair_check_is_due |= reckoning.checks_pairs;
  return {.cause = cause, .charged = charged};
}

}  // namespace ptlaunch::coordinator
