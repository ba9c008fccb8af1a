#include "launcher/coordinator/selection.h"

#include <algorithm>
#include <map>
#include <utility>

#include "absl/strings/str_cat.h"
#include "launcher/coordinator/placement.h"
#include "lib/job/layout_message.h"
#include "lib/text/text.h"
#include "lib/topology/fit.h"

namespace ptlaunch::coordinator {
namespace {

// A node that has lost a GPU counts fewer than its peers, and the job would run without that GPU
// unnoticed. Nodes with different roles may differ on purpose. Empty if all is well.
std::string UnequalGpuCounts(const std::vector<const v1::AgentState*>& members) {
  constexpr int kMostNamed = 4;
  std::map<std::string_view, int> most_by_role;
  for (const v1::AgentState* member : members) {
    if (!member->node().nproc_counts_gpus()) continue;
    int& most = most_by_role[member->node().role()];
    most = std::max(most, member->node().nproc());
  }
  std::string named;
  int short_nodes = 0;
  for (const v1::AgentState* member : members) {
    const v1::Node& node = member->node();
    if (!node.nproc_counts_gpus()) continue;
    const int most = most_by_role[node.role()];
    if (node.nproc() == most || ++short_nodes > kMostNamed) continue;
    absl::StrAppend(&named, named.empty() ? "" : ", ", node.hostname(), " has ", node.nproc(),
                    " where others have ", most);
  }
  if (named.empty()) return "";
  if (short_nodes > kMostNamed) absl::StrAppend(&named, " and ", short_nodes - kMostNamed, " more");
  return absl::StrCat("the nodes found unequal numbers of GPUs (", named,
                      "); if that is not intended, run nvidia-smi on the nodes with fewer");
}

std::string JoinClauses(std::string_view first, std::string_view second) {
  return absl::StrCat(first, first.empty() || second.empty() ? "" : "; ", second);
}

topology::Result<Selection> TakeInOrder(const topology::Spec& spec,
                                        std::vector<const v1::AgentState*> members) {
  std::vector<topology::Node> nodes;
  nodes.reserve(members.size());
  for (const v1::AgentState* member : members) {
    nodes.push_back(
        {member->node().hostname(), member->node().nproc(), member->node().nvlink_domain()});
  }
  const std::string unequal = Printable(UnequalGpuCounts(members));
  auto layout = topology::Fit(spec, nodes);
  if (!layout) {
    layout.error().text = JoinClauses(layout.error().text, unequal);
    return std::unexpected(layout.error());
  }
  return Selection{std::move(members), layout->mics_intra_size(),
                   JoinClauses(unequal, Printable(SlowTensorLink(*layout, nodes)))};
}

// A newcomer of another size may not fit the vacant place, and all nodes are then ordered afresh.
topology::Result<Selection> TakeAll(const topology::Spec& spec,
                                    std::vector<const v1::AgentState*> members,
                                    const Seating& seating) {
  OrderNodes(members);
  if (auto seated = members; seating.Arrange(seated)) {
    if (auto sticky = TakeInOrder(spec, std::move(seated))) return sticky;
  }
  return TakeInOrder(spec, std::move(members));
}

topology::Result<Selection> TakeFromFront(const v1::Settings& settings,
                                          std::vector<const v1::AgentState*> candidates,
                                          const Seating& seating) {
  const topology::Spec spec = FromMessage(settings.layout());
  candidates.resize(std::min<size_t>(candidates.size(), settings.max_nodes()));
  auto largest = TakeAll(spec, candidates, seating);
  int world_size = 0;
  for (const v1::AgentState* candidate : candidates) world_size += candidate->node().nproc();
  while (!largest && std::ssize(candidates) > settings.min_nodes()) {
    world_size -= candidates.back()->node().nproc();
    candidates.pop_back();
    if (!topology::Layout::Create(spec, world_size)) continue;  // Much cheaper than sorting.
    if (auto smaller = TakeAll(spec, candidates, seating)) return smaller;
  }
  return largest;
}

}  // namespace

topology::Result<Selection> SelectMembers(const v1::Settings& settings,
                                          std::vector<const v1::AgentState*> candidates,
                                          const Seating& seating) {
  auto first = TakeFromFront(settings, candidates, seating);
  if (first) return first;
  // An odd node may be all that keeps those behind it out.
  const int nproc = candidates.front()->node().nproc();
  std::erase_if(candidates,
                [nproc](const v1::AgentState* other) { return other->node().nproc() != nproc; });
  if (std::ssize(candidates) < settings.min_nodes()) return first;
  auto alike = TakeFromFront(settings, std::move(candidates), seating);
  return alike ? alike : first;
}

}  // namespace ptlaunch::coordinator
