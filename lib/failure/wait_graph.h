// Who waits for whom, according to PyTorch's records of each rank's collectives.
//
// A rank waits at one place: its oldest call that has not ended. A place awaits each rank that must
// act before that call can end.
#ifndef PTLAUNCH_LIB_FAILURE_WAIT_GRAPH_H_
#define PTLAUNCH_LIB_FAILURE_WAIT_GRAPH_H_

#include <cstdint>
#include <deque>
#include <map>
#include <span>
#include <string>
#include <utility>
#include <vector>

#include "proto/observations.pb.h"

namespace ptlaunch {

class WaitGraph {
 public:
  struct Group {
    std::string name;
    // Ascending.
    std::vector<int> members;
    // No later collective can have ended, because some member has not queued it.
    int64_t last_queued_by_all = INT64_MAX;
  };

  struct Place {
    // For a collective. For sends and receives, `group` is null and there is one waiter.
    const Group* group = nullptr;
    int64_t number = 0;
    std::string kind;
    // Both ascend.
    std::vector<int> waiters;
    std::vector<int> awaited;

    // As in "all_reduce #5012 of group tp".
    std::string Describe() const;
  };

  // The records must outlive the graph. Those that make no sense are left out.
  WaitGraph(std::span<const v1::Records> records, int world_size);
  WaitGraph(const WaitGraph&) = delete;

  int world_size() const { return static_cast<int>(ranks_.size()); }
  const std::map<std::string, Group>& groups() const { return groups_; }
  const std::deque<Place>& places() const { return places_; }

  // Empty records if the rank gave none.
  const v1::Records& RecordsOf(int rank) const { return *ranks_[rank].records; }
  // Whether the records show where the rank is.
  bool IsKnown(int rank) const { return ranks_[rank].known; }
  // Each of these three is null if there is no such thing.
  const Place* PlaceOf(int rank) const { return ranks_[rank].place; }
  const v1::Call* CallOf(int rank, const Group& group, int64_t number) const;
  const v1::Call* LastCallOf(int rank, const Group& group) const;

 private:
  struct Rank {
    const v1::Records* records = &v1::Records::default_instance();
    bool known = false;
    std::vector<std::pair<const Group*, const v1::GroupCalls*>> groups;
    const Place* place = nullptr;
  };
  using Wait = std::pair<const Group*, const v1::Call*>;

  void Add(const v1::Records& records);
  const v1::GroupCalls& CallsOf(int rank, const Group& group) const;
  void FindLastQueuedByAll(Group& group) const;
  Wait OldestUnendedCall(int rank) const;
  void FindPlaces();
  bool Awaits(const Place& place, int member) const;
  std::vector<int> AwaitedByTransfers(int rank) const;

  std::vector<Rank> ranks_;
  std::map<std::string, Group> groups_;
  std::deque<Place> places_;
};

}  // namespace ptlaunch

#endif  // PTLAUNCH_LIB_FAILURE_WAIT_GRAPH_H_
