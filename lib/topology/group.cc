#include "lib/topology/group.h"

#include <algorithm>
#include <cstdint>
#include <ranges>
#include <utility>

namespace ptlaunch::topology {

bool FitsWorld(const std::vector<Axis>& axes, int world_size) {
  int64_t extent = 1;
  for (const Axis& axis : axes) {
    if (axis.stride < 1 || axis.size < 1 || axis.stride % extent != 0) return false;
    extent = int64_t{axis.stride} * axis.size;
  }
  return extent <= world_size && world_size % extent == 0;
}

Group::Group(std::string name, std::vector<Axis> axes) : name_(std::move(name)) {
  std::ranges::sort(axes, {}, &Axis::stride);
  for (const Axis& axis : axes) {
    if (axis.size == 1) continue;
    size_ *= axis.size;
    if (!axes_.empty() && axes_.back().extent() == axis.stride) {
      axes_.back().size *= axis.size;
    } else {
      axes_.push_back(axis);
    }
  }
}

bool Group::SameAs(const Group& other) const { return axes_ == other.axes_; }

int Group::RankIn(int rank) const {
  int place = 0;
  for (const Axis& axis : axes_ | std::views::reverse)
    place = (place * axis.size) + axis.Coordinate(rank);
  return place;
}

int Group::Index(int rank) const {
  for (const Axis& axis : axes_ | std::views::reverse) {
    rank = (rank / axis.extent() * axis.stride) + (rank % axis.stride);
  }
  return rank;
}

int Group::Member(int rank, int place) const {
  for (const Axis& axis : axes_) {
    rank += ((place % axis.size) - axis.Coordinate(rank)) * axis.stride;
    place /= axis.size;
  }
  return rank;
}

std::vector<int> Group::Members(int rank) const {
  std::vector<int> members(size_);
  for (int place = 0; place < size_; ++place) members[place] = Member(rank, place);
  return members;
}

bool Group::Straddles(int boundary) const {
  return !axes_.empty() && boundary % axes_.back().extent() != 0;
}

}  // namespace ptlaunch::topology
