#include "launcher/coordinator/findings.h"

#include <algorithm>
#include <utility>
#include <vector>

namespace ptlaunch::coordinator {

Findings FindingsOf(const JobState& job, Survey& survey) {
  // The generation may have ended and been destroyed since the survey began.
  if (!job.generation) return survey.Conclude({}, {});
  const Generation& generation = *job.generation;
  Testimony testimony{.world_size = generation.shared().world_size(),
                      .had_time = generation.watch().HadTime(survey.concern(), generation.blame())};
  std::vector<int> silent;
  if (job.recovery)
    silent.assign(job.recovery->vacancies().begin(), job.recovery->vacancies().end());
  for (const auto& [id, node] : job.roster.nodes()) {
    if (!node.member_rank) continue;
    const Generation::Member& member = generation.member(id);
    testimony.nodes.push_back({member.ticket.base_rank(), member.nproc,
                               node.state.node().hostname(), survey.HasAnswered(id)});
    if (!survey.HasAnswered(id)) silent.push_back(*node.member_rank);
  }
  std::ranges::sort(testimony.nodes, {}, &Testimony::Node::base_rank);
  std::ranges::sort(silent);
  return survey.Conclude(std::move(testimony), silent);
}

}  // namespace ptlaunch::coordinator
