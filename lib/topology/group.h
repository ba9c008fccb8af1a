// Ranks as a grid. Everything in this folder uses the standard library alone, so that it can be
// loaded into a worker beside PyTorch's own libraries.
#ifndef PTLAUNCH_LIB_TOPOLOGY_GROUP_H_
#define PTLAUNCH_LIB_TOPOLOGY_GROUP_H_

#include <string>
#include <vector>

namespace ptlaunch::topology {

// One direction of the grid. With stride 2 and size 3, ranks 0 to 7 have the coordinates
// 0 0 1 1 2 2 0 0.
struct Axis {
  int stride = 1;
  int size = 1;

  int Coordinate(int rank) const { return rank / stride % size; }
  // Ranks that differ only on this axis lie in one aligned block of this many.
  int extent() const { return stride * size; }
  // The axis that moves `step` places along this one at a time, `count` times.
  Axis Part(int step, int count) const { return {stride * step, count}; }
  bool operator==(const Axis&) const = default;
};

// Whether axes from outside, fastest first, describe groups of that many ranks.
bool FitsWorld(const std::vector<Axis>& axes, int world_size);

// A family of groups that partitions the world: two ranks are in the same group if they differ only
// on the family's axes. With the axes (1, 2) and (4, 2), eight ranks make {0,1,4,5} and {2,3,6,7}.
//
// Members ascend. Each question is about the group that `rank` is in, and only Members() takes time
// that grows with the group.
class Group {
 public:
  Group(std::string name, std::vector<Axis> axes);

  const std::string& name() const { return name_; }
  int size() const { return size_; }
  const std::vector<Axis>& axes() const { return axes_; }
  bool SameAs(const Group& other) const;

  // The rank's place in its group.
  int RankIn(int rank) const;
  // Which of the family's groups it is in, counted in the order of their first members.
  int Index(int rank) const;
  int Member(int rank, int place) const;
  std::vector<int> Members(int rank) const;

  // The ring wraps around.
  int Next(int rank) const { return Member(rank, (RankIn(rank) + 1) % size_); }
  int Previous(int rank) const { return Member(rank, (RankIn(rank) + size_ - 1) % size_); }
  bool IsFirst(int rank) const { return RankIn(rank) == 0; }
  bool IsLast(int rank) const { return RankIn(rank) == size_ - 1; }

  // Whether some group has members both below `boundary` and from it on.
  bool Straddles(int boundary) const;

 private:
  std::string name_;
  std::vector<Axis> axes_;  // Fastest first, with neighbours merged and none of size 1.
  int size_ = 1;
};

}  // namespace ptlaunch::topology

#endif  // PTLAUNCH_LIB_TOPOLOGY_GROUP_H_
