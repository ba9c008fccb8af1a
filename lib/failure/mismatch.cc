#include "lib/failure/mismatch.h"

#include <algorithm>
#include <map>
#include <set>
#include <string>
#include <utility>
#include <vector>

#include "absl/strings/str_cat.h"

namespace ptlaunch {
namespace {

using v1::Diagnosis;
using Place = WaitGraph::Place;

// The members that made the same call.
struct Variant {
  std::string call;
  int64_t elements = 0;
  std::vector<int> ranks;
};

// The most common first.
std::vector<Variant> VariantsAt(const WaitGraph& graph, const Place& place) {
  constexpr size_t kLongestCall = 100;
  std::vector<Variant> variants;
  std::vector<int> aborted;
  for (const int member : place.group->members) {
    const v1::Call* call = graph.CallOf(member, *place.group, place.number);
    if (call == nullptr) {
      if (graph.RecordsOf(member).symptom() == v1::RECEIVED_TOO_MUCH) aborted.push_back(member);
      continue;
    }
    const std::string text =
        absl::StrCat(call->kind(), call->size().empty() ? "" : " of ", call->size())
            .substr(0, kLongestCall);
    auto found = std::ranges::find(variants, text, &Variant::call);
    if (found == variants.end()) found = variants.insert(found, {text, call->elements()});
    found->ranks.push_back(member);
  }
  // gloo aborts a rank that receives more than it expects. The rank leaves no records, but its
  // tensor must have been the smaller one.
  if (!aborted.empty() && !variants.empty()) {
    if (variants.size() == 1) variants.push_back({place.kind + " of a smaller tensor", -1});
    std::vector<int>& smaller = std::ranges::min_element(variants, {}, &Variant::elements)->ranks;
    smaller.insert(smaller.end(), aborted.begin(), aborted.end());
    std::ranges::sort(smaller);
  }
  std::ranges::stable_sort(variants, std::greater(), [](const auto& v) { return v.ranks.size(); });
  return variants;
}

// For each pair of places, the ranks that the first awaits and that wait at the second.
using Links = std::map<std::pair<const Place*, const Place*>, std::vector<int>>;

// A place from which the waits lead back to that place, if there is one.
const Place* PlaceOnCycle(const WaitGraph& graph, const Links& links) {
  // Takes away, again and again, the places that await no remaining place.
  std::map<const Place*, int> onward;
  std::multimap<const Place*, const Place*> backward;
  for (const auto& [link, ranks] : links) {
    ++onward[link.first];
    backward.emplace(link.second, link.first);
  }
  std::vector<const Place*> ends;
  for (const Place& place : graph.places()) {
    if (onward[&place] == 0) ends.push_back(&place);
  }
  while (!ends.empty()) {
    const auto [first, last] = backward.equal_range(ends.back());
    ends.pop_back();
    for (auto link = first; link != last; ++link) {
      if (--onward[link->second] == 0) ends.push_back(link->second);
    }
  }
  const auto remains = [&](const Place* place) { return place != nullptr && onward[place] > 0; };
  const auto start = std::ranges::find_if(graph.places(), [&](auto& p) { return remains(&p); });
  if (start == graph.places().end()) return nullptr;
  const Place* place = &*start;
  for (std::set<const Place*> seen; seen.insert(place).second;) {
    place = graph.PlaceOf(*std::ranges::find_if(
        place->awaited, [&](int rank) { return remains(graph.PlaceOf(rank)); }));
  }
  return place;
}

}  // namespace

std::optional<Conclusion> FindDifferentCalls(const WaitGraph& graph, const Testimony& testimony) {
  for (const Place& place : graph.places()) {
    if (place.group == nullptr) continue;
    const std::vector<Variant> variants = VariantsAt(graph, place);
    if (variants.size() < 2) continue;
    const Variant& usual = variants[0];
    const Variant& odd = variants[1];
    Conclusion conclusion{.finding = Diagnosis::MISMATCH, .collective = place.Describe()};
    conclusion.text = absl::StrCat("as collective #", place.number, " of group ", place.group->name,
                                   ", ", testimony.Name(odd.ranks), " called ", odd.call, ", but ",
                                   ListNumbers("rank", usual.ranks), " called ", usual.call);
    if (2 * usual.ranks.size() <= place.group->members.size()) {
      conclusion.text += "; neither side is a majority";
      return conclusion;
    }
    for (size_t i = 1; i < variants.size(); ++i)
      std::ranges::copy(variants[i].ranks, std::back_inserter(conclusion.suspects));
    std::ranges::sort(conclusion.suspects);
    return conclusion;
  }
  return std::nullopt;
}

// Only the ranks on a cycle are counted. Any number of bystanders can wait at either of its places.
std::optional<Conclusion> FindCycle(const WaitGraph& graph, const Testimony& testimony) {
  Links links;
  for (const Place& place : graph.places()) {
    for (const int rank : place.awaited) {
      if (const Place* next = graph.PlaceOf(rank)) links[{&place, next}].push_back(rank);
    }
  }
  std::optional<Conclusion> found;
  bool disputed = false;
  for (const Place& place : graph.places()) {
    for (auto link = links.lower_bound({&place, nullptr});
         link != links.end() && link->first.first == &place; ++link) {
      const Place* other = link->first.second;
      const auto back = links.find({other, &place});
      if (back == links.end() || link->second.size() > back->second.size()) continue;
      const std::vector<int>& few = link->second;
      const bool is_tie = few.size() == back->second.size();
      if (found && !found->suspects.empty()) {
        disputed |= !is_tie && few != found->suspects;
      } else if (!found || !is_tie) {
        found = {Diagnosis::MISMATCH, is_tie ? std::vector<int>() : few,
                 absl::StrCat(testimony.Name(few), " went to ", other->Describe(), ", but ",
                              ListNumbers("rank", back->second), " went to ", place.Describe(),
                              ", so each side waits for the other"),
                 place.Describe()};
      }
    }
  }
  if (disputed) found->suspects.clear();
  if (found && found->suspects.empty()) found->text += "; neither side is a clear majority";
  if (found) return found;
  const Place* place = PlaceOnCycle(graph, links);
  if (place == nullptr) return std::nullopt;
  return Conclusion{Diagnosis::MISMATCH,
                    {},
                    absl::StrCat("ranks wait for each other round a cycle that includes ",
                                 place->Describe(), "; the cycle does not single out a rank"),
                    place->Describe()};
}

}  // namespace ptlaunch
