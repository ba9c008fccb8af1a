#include "lib/failure/diagnosis.h"

#include <algorithm>
#include <map>
#include <ranges>
#include <tuple>
#include <utility>
#include <vector>

#include "absl/strings/ascii.h"
#include "absl/strings/str_cat.h"
#include "lib/failure/rank_ranges.h"
#include "lib/failure/stack_rules.h"
#include "lib/failure/waits.h"

namespace ptlaunch {
namespace {

using v1::Stack;
using Group = WaitGraph::Group;

// A diagnosis goes to every node.
constexpr int kMostStacks = 32;
constexpr int kMostGroups = 32;
constexpr int kMostParts = 8;
constexpr int kMostHosts = 32;

void AddStacks(std::vector<Stack> stacks, const std::vector<int>& suspects,
               v1::Diagnosis& diagnosis) {
  const auto is_suspect = [&](int rank) { return std::ranges::binary_search(suspects, rank); };
  std::ranges::stable_sort(stacks, {}, &Stack::ranks_size);
  std::ranges::stable_partition(
      stacks, [&](const Stack& stack) { return std::ranges::any_of(stack.ranks(), is_suspect); });
  // The last is where most ranks are.
  if (std::ssize(stacks) > kMostStacks)
    stacks.erase(stacks.begin() + kMostStacks - 1, stacks.end() - 1);
  diagnosis.mutable_stacks()->Assign(stacks.begin(), stacks.end());
}

v1::GroupPosition PositionOf(const WaitGraph& graph, const Group& group) {
  constexpr size_t kLongestKind = 64;
  std::map<std::tuple<bool, int64_t, bool, std::string>, std::vector<int>> parts;
  for (const int member : group.members) {
    const WaitGraph::Place* place = graph.PlaceOf(member);
    const bool waiting = place != nullptr && place->group == &group;
    const v1::Call* call =
        waiting ? graph.CallOf(member, group, place->number) : graph.LastCallOf(member, group);
    if (call == nullptr) call = &v1::Call::default_instance();
    parts[{graph.IsKnown(member), call->number(), waiting, call->kind().substr(0, kLongestKind)}]
        .push_back(member);
  }
  v1::GroupPosition position;
  position.set_name(group.name);
  for (const auto& [key, ranks] : parts | std::views::take(kMostParts)) {
    const auto& [known, number, waiting, kind] = key;
    v1::GroupPosition::Part& part = *position.add_parts();
    *part.mutable_ranks() = RangesOf(ranks);
    part.set_unknown(!known);
    part.set_number(number);
    part.set_waiting(waiting);
    part.set_kind(kind);
  }
  return position;
}

// First the groups in which ranks wait for a suspect, then the others in which ranks wait.
void AddGroups(const WaitGraph& graph, const std::vector<int>& suspects, v1::Diagnosis& diagnosis) {
  std::map<const Group*, int> interest;
  for (const WaitGraph::Place& place : graph.places()) {
    const bool awaits_suspect =
        !suspects.empty() && std::ranges::binary_search(place.awaited, suspects.front());
    interest[place.group] = std::max(interest[place.group], awaits_suspect ? 2 : 1);
  }
  std::vector<const Group*> groups;
  for (const auto& [key, group] : graph.groups()) {
    if (group.members.size() > 1) groups.push_back(&group);
  }
  std::ranges::stable_sort(groups, std::greater(), [&](const Group* g) { return interest[g]; });
  for (const Group* group : groups | std::views::take(kMostGroups))
    *diagnosis.add_groups() = PositionOf(graph, *group);
}

}  // namespace

v1::Diagnosis Diagnose(const Testimony& testimony) {
  const WaitGraph graph(testimony.records, testimony.world_size);
  std::optional<Conclusion> found = FollowWaits(graph, testimony);
  // A rank's place in the source is weak evidence, so it never overrules PyTorch's records.
  if (!found) found = ApplyStackRules(testimony, !graph.groups().empty() || !testimony.had_time);
  const Conclusion conclusion =
      std::move(found).value_or(Conclusion{.text = "the evidence does not single out a rank"});
  const std::vector<int>& suspects = conclusion.suspects;

  v1::Diagnosis diagnosis;
  diagnosis.set_finding(conclusion.finding);
  diagnosis.set_conclusion(Printable(conclusion.text));
  diagnosis.set_collective(Printable(conclusion.collective));
  diagnosis.mutable_suspects()->Assign(suspects.begin(), suspects.end());
  for (const std::string& host :
       testimony.HostsOf(suspects.empty() ? conclusion.involved : suspects) |
           std::views::take(kMostHosts))
    diagnosis.add_hosts(host);
  if (const auto* node = suspects.empty() ? nullptr : testimony.NodeOf(suspects.front()))
    diagnosis.set_local_rank(suspects.front() - node->base_rank);
  AddStacks(testimony.stacks, suspects, diagnosis);
  AddGroups(graph, suspects, diagnosis);
  return diagnosis;
}

std::string NameOf(v1::Diagnosis::Finding finding) {
  if (finding == v1::Diagnosis::NO_FINDING) return "";
  return absl::AsciiStrToLower(v1::Diagnosis::Finding_Name(finding));
}

std::string DescribeGroups(const v1::Diagnosis& diagnosis) {
  std::string text;
  for (const v1::GroupPosition& group : diagnosis.groups()) {
    absl::StrAppend(&text, "\n  group ", Printable(group.name()));
    for (const v1::GroupPosition::Part& part : group.parts()) {
      const std::string call = absl::StrCat(Printable(part.kind()), " #", part.number());
      absl::StrAppend(&text, "\n    ", ListNumbers("rank", RanksOf(part.ranks())), ": ",
                      part.unknown()       ? "no records"
                      : part.number() == 0 ? "no recent collective"
                      : part.waiting()     ? "waiting in " + call
                                           : "last queued " + call);
    }
  }
  return text;
}

}  // namespace ptlaunch
