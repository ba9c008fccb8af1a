#include "launcher/coordinator/drain.h"

#include <algorithm>

#include "absl/strings/str_cat.h"

namespace ptlaunch::coordinator {

absl::StatusOr<std::vector<Node*>> NodesToDrain(JobState& job, const std::string& name) {
  std::vector<Node*> named = job.roster.Where([&](const Node& node) {
    return node.state.node().hostname() == name ||
           (node.member_rank && absl::StrCat(*node.member_rank) == name);
  });
  if (named.empty()) {
    return absl::NotFoundError(
        absl::StrCat("no node of the job has the hostname or node rank '", name, "'"));
  }
  if (job.embedded() && std::ranges::contains(named, *job.config.host, &Node::id)) {
    return absl::FailedPreconditionError(absl::StrCat(
        "node ", name,
        " hosts the coordinator; under ptlaunch coordinator, any node can be drained"));
  }
  return named;
}

}  // namespace ptlaunch::coordinator
