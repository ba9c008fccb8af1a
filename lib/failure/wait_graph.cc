#include "lib/failure/wait_graph.h"

#include <algorithm>
#include <array>
#include <string_view>

#include "absl/strings/ascii.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "lib/text/text.h"

namespace ptlaunch {
namespace {

constexpr size_t kLongestName = 64;

// Empty unless the triples give ascending ranks of this world.
std::vector<int> Members(std::span<const int> triples, int world_size) {
  std::vector<int> members;
  for (; triples.size() >= 3; triples = triples.subspan(3)) {
    for (int64_t i = 0; i < triples[2]; ++i) {
      const int64_t rank = triples[0] + (i * triples[1]);
      if (rank >= world_size || rank <= (members.empty() ? -1 : members.back())) return {};
      members.push_back(static_cast<int>(rank));
    }
  }
  return members;
}

// PyTorch numbers the groups that the script has not described, and a number tells a reader little.
std::string NameOf(const v1::GroupCalls& calls, std::span<const int> members) {
  const std::string name = calls.name().substr(0, kLongestName);
  const bool is_bare = std::ranges::all_of(name, absl::ascii_isxdigit) || name.contains("ptlaunch");
  return is_bare ? absl::StrCat(name, " (", ListNumbers("rank", members), ")") : name;
}

// With these kinds, a member's call can end before all members have queued theirs.
bool MayEndEarly(std::string_view kind) {
  constexpr auto kKinds = std::to_array<std::string_view>({"reduce", "gather", "scatter"});
  return std::ranges::contains(kKinds, kind) || kind.contains("broadcast") ||
         kind.starts_with("all_to_all") || kind.starts_with("alltoall");
}

}  // namespace

std::string WaitGraph::Place::Describe() const {
  if (group == nullptr) return absl::StrCat("a ", kind, " of rank ", waiters.front());
  return absl::StrCat(kind, " #", number, " of group ", group->name);
}

WaitGraph::WaitGraph(std::span<const v1::Records> records, int world_size) : ranks_(world_size) {
  for (const v1::Records& each : records) Add(each);
  for (auto& [key, group] : groups_) FindLastQueuedByAll(group);
  FindPlaces();
  for (Place& place : places_) {
    if (place.group == nullptr) {
      place.awaited = AwaitedByTransfers(place.waiters.front());
      continue;
    }
    for (const int member : place.group->members) {
      if (Awaits(place, member)) place.awaited.push_back(member);
    }
  }
}

void WaitGraph::Add(const v1::Records& records) {
  if (records.rank() < 0 || records.rank() >= world_size()) return;
  Rank& rank = ranks_[records.rank()] = {&records};
  if (records.source() != v1::Records::ANSWERED || !records.readable()) return;
  for (const v1::Transfer& transfer : records.transfers()) {
    if (transfer.peer() < 0 || transfer.peer() >= world_size()) return;
  }
  for (const v1::GroupCalls& calls : records.groups()) {
    const auto [entry, is_new] =
        groups_.try_emplace(absl::StrCat(calls.key(), " ", absl::StrJoin(calls.members(), " ")));
    Group& group = entry->second;
    if (is_new) {
      group.members = Members(calls.members(), world_size());
      group.name = NameOf(calls, group.members);
    }
    if (!std::ranges::binary_search(group.members, records.rank())) {
      if (is_new) groups_.erase(entry);
      return rank.groups.clear();
    }
    rank.groups.emplace_back(&group, &calls);
  }
  rank.known = true;
}

const v1::GroupCalls& WaitGraph::CallsOf(int rank, const Group& group) const {
  for (const auto& [each, calls] : ranks_[rank].groups) {
    if (each == &group) return *calls;
  }
  return v1::GroupCalls::default_instance();
}

const v1::Call* WaitGraph::CallOf(int rank, const Group& group, int64_t number) const {
  const auto& calls = CallsOf(rank, group).calls();
  const auto found = std::ranges::find(calls, number, &v1::Call::number);
  return found == calls.end() ? nullptr : &*found;
}

const v1::Call* WaitGraph::LastCallOf(int rank, const Group& group) const {
  const auto& calls = CallsOf(rank, group).calls();
  return calls.empty() ? nullptr : &*calls.rbegin();
}

void WaitGraph::FindLastQueuedByAll(Group& group) const {
  for (const int member : group.members) {
    const v1::Call* last = LastCallOf(member, group);
    if (!IsKnown(member) || (last == nullptr && RecordsOf(member).overflowed())) continue;
    group.last_queued_by_all =
        std::min(group.last_queued_by_all, last == nullptr ? 0 : last->number());
  }
}

// PyTorch marks a call that has failed just as it marks one that has succeeded. But a call cannot
// have succeeded if a member has yet to queue it, or if the call gave the rank its error.
WaitGraph::Wait WaitGraph::OldestUnendedCall(int rank) const {
  Wait oldest;
  Wait newest;
  for (const auto& [group, calls] : ranks_[rank].groups) {
    for (const v1::Call& call : calls->calls()) {
      const bool unended = call.pending() ||
                           (call.number() > group->last_queued_by_all && !MayEndEarly(call.kind()));
      if (unended && (oldest.second == nullptr || call.order() < oldest.second->order()))
        oldest = {group, &call};
      if (newest.second == nullptr || call.order() > newest.second->order())
        newest = {group, &call};
    }
  }
  const v1::Records& records = RecordsOf(rank);
  const bool newest_failed = records.symptom() != v1::NO_SYMPTOM && !records.unrecorded_wait() &&
                             records.transfers().empty();
  return oldest.second == nullptr && newest_failed ? newest : oldest;
}

void WaitGraph::FindPlaces() {
  std::map<std::pair<const Group*, int64_t>, Place*> by_collective;
  for (int rank = 0; rank < world_size(); ++rank) {
    // PyTorch marks the end of a call a moment late, so the records that a rank leaves as it exits
    // can show its last call as pending. They answer no request.
    const v1::Records& records = RecordsOf(rank);
    const bool has_left =
        records.exiting() && records.request() == 0 && records.symptom() == v1::NO_SYMPTOM;
    if (!IsKnown(rank) || has_left) continue;
    const auto [group, call] = OldestUnendedCall(rank);
    const auto& transfers = records.transfers();
    Place* place = nullptr;
    if (!transfers.empty() && (call == nullptr || transfers[0].order() < call->order())) {
      place = &places_.emplace_back(nullptr, 0, transfers[0].sends() ? "send" : "receive");
    } else if (call != nullptr) {
      Place*& shared = by_collective[{group, call->number()}];
      if (shared == nullptr)
        shared = &places_.emplace_back(group, call->number(), call->kind().substr(0, kLongestName));
      place = shared;
    }
    if (place != nullptr) place->waiters.push_back(rank);
    ranks_[rank].place = place;
  }
}

bool WaitGraph::Awaits(const Place& place, int member) const {
  if (PlaceOf(member) == &place) return false;
  const v1::Call* last = LastCallOf(member, *place.group);
  if (last == nullptr || last->number() < place.number) return true;
  // The member has queued the collective, but its GPU is still stuck in an earlier call.
  return std::ranges::any_of(CallsOf(member, *place.group).calls(), [&](const v1::Call& call) {
    return call.pending() && call.number() <= place.number;
  });
}

std::vector<int> WaitGraph::AwaitedByTransfers(int rank) const {
  std::vector<int> awaited;
  for (const v1::Transfer& own : RecordsOf(rank).transfers()) {
    const Place* place = PlaceOf(own.peer());
    const bool is_matched =
        place != nullptr && place->group == nullptr &&
        std::ranges::any_of(RecordsOf(own.peer()).transfers(), [&](const v1::Transfer& other) {
          return other.peer() == rank && other.sends() != own.sends();
        });
    if (!is_matched && !std::ranges::contains(awaited, own.peer())) awaited.push_back(own.peer());
  }
  std::ranges::sort(awaited);
  return awaited;
}

}  // namespace ptlaunch
