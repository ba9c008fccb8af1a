#include "launcher/coordinator/seating.h"

#include <algorithm>
#include <string_view>

#include "absl/container/flat_hash_set.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "launcher/coordinator/events.h"

namespace ptlaunch::coordinator {

void Seating::Reset(int node_count) {
  ranks_.clear();
  hosts_.assign(node_count, "");
}

void Seating::Seat(int node_rank, std::optional<AgentId> id, const std::string& hostname) {
  if (node_rank < 0 || node_rank >= std::ssize(hosts_)) return;
  if (id) ranks_[*id] = node_rank;
  hosts_[node_rank] = hostname;
}

std::optional<int> Seating::RankOf(AgentId id) const {
  const auto entry = ranks_.find(id);
  return entry == ranks_.end() ? std::nullopt : std::optional(entry->second);
}

bool Seating::Arrange(std::vector<const v1::AgentState*>& members) const {
  if (members.size() != hosts_.size()) return false;
  std::vector<const v1::AgentState*> seats(members.size());
  std::vector<const v1::AgentState*> newcomers;
  for (const v1::AgentState* member : members) {
    const std::optional<int> rank = RankOf(IdOf(*member));
    if (rank && seats[*rank] == nullptr) {
      seats[*rank] = member;
    } else {
      newcomers.push_back(member);
    }
  }
  auto next = newcomers.begin();
  for (const v1::AgentState*& seat : seats) {
    if (seat == nullptr) seat = *next++;
  }
  members = std::move(seats);
  return true;
}

std::string Seating::DescribeChanges(std::span<const v1::AgentState* const> members) const {
  constexpr size_t kMostNamed = 4;
  std::vector<std::string> changes;
  if (members.size() == hosts_.size()) {
    for (size_t rank = 0; rank < members.size(); ++rank) {
      const std::string& host = members[rank]->node().hostname();
      if (RankOf(IdOf(*members[rank])) || host == hosts_[rank]) continue;
      changes.push_back(absl::StrCat(host, " replaces ",
                                     hosts_[rank].empty() ? "a lost node" : hosts_[rank],
                                     " as node rank ", rank));
    }
  } else if (members.size() < hosts_.size()) {
    absl::flat_hash_set<std::string_view> named = {""};
    for (const v1::AgentState* member : members) named.insert(member->node().hostname());
    for (const std::string& host : hosts_) {
      if (named.insert(host).second) changes.push_back("the job goes on without " + host);
    }
  }
  const size_t more = changes.size() - std::min(changes.size(), kMostNamed);
  changes.resize(changes.size() - more);
  if (more > 0) changes.push_back(absl::StrCat("and so on for ", more, " more"));
  return absl::StrJoin(changes, "; ");
}

}  // namespace ptlaunch::coordinator
