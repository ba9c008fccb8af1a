#include "agent/services/observers.h"

#include <algorithm>
#include <ranges>

#include "lib/os/cpu_use.h"
#include "lib/os/event_loop.h"

namespace ptlaunch::agent {
namespace {

using Slot = Board::Slot;

constexpr size_t kMostObserversPerRank = 8;
// These go to the coordinator, which hears from every rank.
constexpr size_t kLargestRecords = 32 << 10;
constexpr size_t kLargestArrivals = 8 << 10;

bool GivesRecords(const Observers::Observer& observer) {
  return observer.signs || observer.records || observer.wrote_nonsense;
}

}  // namespace

void Observers::Add(int rank, pid_t pid, Fd memory) {
  auto board = Board::Adopt(std::move(memory));
  if (!board || rank < base_rank_ || rank - base_rank_ >= nproc_) return;
  std::vector<Observer>& observers = by_rank_[rank];
  if (observers.size() == kMostObserversPerRank) {
    for (Observer& observer : observers) Poll(rank, observer);
    // The oldest goes, but a script's many helper processes must not push out the script itself.
    const auto helper = std::ranges::find_if_not(observers, GivesRecords);
    observers.erase(helper == observers.end() ? observers.begin() : helper);
  }
  board->Request(request_);
  observers.push_back({pid, *std::move(board)});
}

void Observers::Poll() {
  for (auto& [rank, observers] : by_rank_) {
    for (Observer& observer : observers) Poll(rank, observer);
  }
  LookAtCpuTimes();
}

// An evaluation can stay at one line of Python, or run in a child process, and a script without a
// process group has no thread to show its motion. A rank that waits for its GPU uses CPU time too.
void Observers::LookAtCpuTimes() {
  const absl::Duration passed = MonotonicNow() - last_look_;
  if (passed < absl::Seconds(1)) return;
  last_look_ += passed;
  for (auto& [rank, observers] : by_rank_) {
    for (Observer& observer : observers) {
      const auto before = std::exchange(observer.cpu_time, std::nullopt);
      if (std::exchange(observer.was_active, false) || observer.board.shows_waiting()) continue;
      observer.cpu_time = CpuTimeOfMainThreadAndChildren(observer.pid);
      if (before && *observer.cpu_time - *before >= passed / 10) emit_(Progressed{Sign::kMotion});
    }
  }
}

void Observers::Poll(int rank, Observer& observer) {
  observer.board.Refresh();
  const auto read = [&](Slot slot, google::protobuf::Message& message) {
    const Board::Reading reading = observer.board.Read(slot, message);
    observer.wrote_nonsense |= reading == Board::Reading::kNonsense;
    observer.was_active |= reading == Board::Reading::kNew && slot <= Slot::kHeartbeat;
    return reading == Board::Reading::kNew;
  };
  for (const Slot slot : {Slot::kOptimizerStep, Slot::kHeartbeat}) {
    if (v1::Step step; read(slot, step))
      emit_(Stepped{rank, slot == Slot::kHeartbeat, std::move(step)});
  }
  if (v1::Step save; read(Slot::kSave, save)) emit_(Saved{rank, std::move(save)});
  if (v1::Imports imports; read(Slot::kImports, imports)) imports_ = std::move(imports);
  if (v1::Signs signs; read(Slot::kSigns, signs)) {
    const v1::Signs before = std::exchange(observer.signs, signs).value_or(v1::Signs());
    if (signs.completed_collectives() != before.completed_collectives())
      emit_(Progressed{Sign::kCollective});
    if (signs.motion() != before.motion()) emit_(Progressed{Sign::kMotion});
  }
  if (v1::Arrivals arrivals;
      read(Slot::kArrivals, arrivals) && arrivals.ByteSizeLong() <= kLargestArrivals) {
    arrivals.set_rank(rank);
    emit_(std::move(arrivals));
  }
  if (v1::Records records; read(Slot::kRecords, records)) {
    observer.wrote_nonsense |= records.ByteSizeLong() > kLargestRecords;
    observer.records = std::move(records);
  }
}

uint32_t Observers::Request() {
  ++request_;
  for (const auto& [rank, observers] : by_rank_) {
    for (const Observer& observer : observers) observer.board.Request(request_);
  }
  return request_;
}

const Observers::Observer* Observers::Find(int rank) const {
  const auto entry = by_rank_.find(rank);
  if (entry == by_rank_.end()) return nullptr;
  const auto newest_first = entry->second | std::views::reverse;
  const auto found = std::ranges::find_if(newest_first, GivesRecords);
  return found == newest_first.end() ? nullptr : &*found;
}

}  // namespace ptlaunch::agent
