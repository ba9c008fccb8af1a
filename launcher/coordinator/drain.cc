#include "launcher/coordinator/drain.h"

#include <algorithm>

#include "absl/strings/str_cat.h"
#include "lib/text/text.h"

namespace ptlaunch::coordinator {

absl::StatusOr<std::vector<Node*>> NodesToDrain(JobState& job, const std::string& name,
                                                bool force) {
  std::vector<Node*> named = job.roster.Where([&](const Node& node) {
    return node.state.node().hostname() == name ||
           (node.member_rank && absl::StrCat(*node.member_rank) == name);
  });
  if (named.empty()) {
    return absl::NotFoundError(
        absl::StrCat("no node of the job has the hostname or node rank '", name, "'"));
  }
  const v1::Settings& settings = job.config.settings;
  const auto staying = job.roster.fit_count() - std::ranges::count(named, true, &Node::fit);
  if (!force && job.config.total_nodes > 0 && staying < settings.min_nodes()) {
    return absl::FailedPreconditionError(absl::StrCat(
        "draining ", name, " would end the job, which needs ", Count(settings.min_nodes(), "node"),
        ", has no spare, and can get no replacement; add --force to drain it anyway"));
  }
  const bool ends_job = job.config.total_nodes > 0 && staying < settings.min_nodes();
  if (job.embedded() && std::ranges::contains(named, *job.config.host, &Node::id) && !ends_job &&
      (!job.successors.CanHandOver(job.roster) || staying == 0)) {
    return absl::FailedPreconditionError(absl::StrCat(
        "node ", name, " hosts the coordinator, and ",
        settings.static_ranks() ? "with static node ranks no other node can take that over"
                                : "no other node can take that over now",
        "; under ptlaunch coordinator, any node can be drained"));
  }
  return named;
}

std::string DescribeDrain(const JobState& job, const Node& node) {
  const bool too_few = job.roster.fit_count() < job.config.settings.min_nodes();
  const std::string_view outlook =
      job.config.total_nodes > 0 ? "; the job will end" : "; the job will wait for a replacement";
  return absl::StrCat("draining ", node.Name(), too_few ? outlook : "");
}

}  // namespace ptlaunch::coordinator
