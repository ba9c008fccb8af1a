#include "launcher/coordinator/selection.h"

#include <algorithm>
#include <utility>

#include "launcher/coordinator/placement.h"
#include "lib/job/layout_message.h"
#include "lib/text/text.h"
#include "lib/topology/fit.h"

namespace ptlaunch::coordinator {
namespace {

topology::Result<Selection> TakeAll(const topology::Spec& spec,
                                    std::vector<const v1::AgentState*> members) {
  OrderNodes(members);
  std::vector<topology::Node> nodes;
  nodes.reserve(members.size());
  for (const v1::AgentState* member : members) {
    nodes.push_back(
        {member->node().hostname(), member->node().nproc(), member->node().nvlink_domain()});
  }
  return topology::Fit(spec, nodes).transform([&](const topology::Layout& layout) {
    return Selection{std::move(members), layout.mics_intra_size(),
                     Printable(SlowTensorLink(layout, nodes))};
  });
}

topology::Result<Selection> TakeFromFront(const v1::Settings& settings,
                                          std::vector<const v1::AgentState*> candidates) {
  const topology::Spec spec = FromMessage(settings.layout());
  candidates.resize(std::min<size_t>(candidates.size(), settings.max_nodes()));
  auto largest = TakeAll(spec, candidates);
  int world_size = 0;
  for (const v1::AgentState* candidate : candidates) world_size += candidate->node().nproc();
  while (!largest && std::ssize(candidates) > settings.min_nodes()) {
    world_size -= candidates.back()->node().nproc();
    candidates.pop_back();
    if (!topology::Layout::Create(spec, world_size)) continue;  // Much cheaper than sorting.
    if (auto smaller = TakeAll(spec, candidates)) return smaller;
  }
  return largest;
}

}  // namespace

topology::Result<Selection> SelectMembers(const v1::Settings& settings,
                                          std::vector<const v1::AgentState*> candidates) {
  auto first = TakeFromFront(settings, candidates);
  if (first) return first;
  // An odd node may be all that keeps those behind it out.
  const int nproc = candidates.front()->node().nproc();
  std::erase_if(candidates,
                [nproc](const v1::AgentState* other) { return other->node().nproc() != nproc; });
  if (std::ssize(candidates) < settings.min_nodes()) return first;
  auto alike = TakeFromFront(settings, std::move(candidates));
  return alike ? alike : first;
}

}  // namespace ptlaunch::coordinator
