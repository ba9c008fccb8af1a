#include "lib/failure/waits.h"

#include <algorithm>
#include <cstdint>
#include <ranges>
#include <string>
#include <string_view>
#include <vector>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_replace.h"
#include "lib/failure/mismatch.h"
#include "lib/failure/stacks.h"
#include "lib/failure/symptoms.h"

namespace ptlaunch {
namespace {

using v1::Diagnosis;
using v1::Records;
using v1::Stack;
using Place = WaitGraph::Place;

// What the evidence says about one rank.
enum class Standing : uint8_t {
  kUnknown,
  // It waits at a place of the graph.
  kWaiting,
  // It waits, or has given up waiting, but no record says for whom.
  kWaitingUnseen,
  // It runs, and waits for nobody.
  kFree,
  // It runs, and has not made a process group yet.
  kBeforeInit,
  // It has exited or is exiting, and its records show no wait.
  kLeaving,
  // It has exited, and left no records.
  kGone,
  // The kernel does not run it.
  kStopped,
  // Its observer did not answer.
  kSilent,
  // Its node did not answer.
  kCutOff,
};

// `File "/src/train.py", line 88 in load` becomes "train.py:88 in load".
std::string Shorten(std::string_view frame) {
  const size_t start = frame.find_last_of("/\"", frame.rfind("\", line ") - 1) + 1;
  return absl::StrReplaceAll(frame.substr(start), {{"\", line ", ":"}});
}

class Follower {
 public:
  Follower(const WaitGraph& graph, const Testimony& testimony)
      : graph_(graph), testimony_(testimony), stacks_(graph.world_size(), &no_stack_) {
    for (const Stack& stack : testimony.stacks) {
      for (const int rank : stack.ranks()) {
        if (rank >= 0 && rank < graph.world_size()) stacks_[rank] = &stack;
      }
    }
    // If PyTorch does not record an asynchronous backend, a rank that waits for it looks free.
    for (const Records& records : testimony.records) {
      const auto is_on_gloo = [](const auto& group) { return group.key().starts_with("gloo:"); };
      asynchronous_calls_are_recorded_ |=
          !records.transfers().empty() || !std::ranges::all_of(records.groups(), is_on_gloo);
    }
    standings_.reserve(graph.world_size());
    for (int rank = 0; rank < graph.world_size(); ++rank) standings_.push_back(Judge(rank));
  }

  // The rules that rest on firmer evidence come first.
  std::optional<Conclusion> Conclude() const {
    using enum Standing;
    if (auto found = FindDifferentCalls(graph_, testimony_)) return found;
    if (testimony_.had_time) {
      if (auto found = Accuse(Awaited(kFree))) return found;
      if (auto found = Accuse(Awaited(kBeforeInit))) return found;
    }
    if (auto found = FindExtraCall()) return found;
    for (const Standing standing : {kLeaving, kStopped, kCutOff}) {
      if (auto found = Accuse(Awaited(standing))) return found;
    }
    if (auto found = FindCycle(graph_, testimony_)) return found;
    if (auto found = FindAllArrived()) return found;
    // A healthy rank can hold the GIL while it waits for its GPU, so silence alone singles out a
    // rank only if no other rank is silent.
    if (const auto silent = Awaited(kSilent); testimony_.had_time && !silent.empty())
      return silent.size() == 1 ? Accuse(silent) : SeveralSilent(silent);
    if (auto found = Accuse(Awaited(kGone))) return found;
    return FollowUnseenWaits();
  }

 private:
  Standing Judge(int rank) const {
    using enum Standing;
    const Testimony::Node* node = testimony_.NodeOf(rank);
    const Records& records = graph_.RecordsOf(rank);
    const Stack& stack = *stacks_[rank];
    if (node != nullptr && !node->answered) return kCutOff;
    if (stack.condition() == Stack::STOPPED) return kStopped;
    if (graph_.PlaceOf(rank) != nullptr) return kWaiting;
    if (records.symptom() != v1::NO_SYMPTOM) return kWaitingUnseen;
    if (graph_.IsKnown(rank)) {
      if (records.exiting()) return kLeaving;
      if (records.unrecorded_wait()) return kWaitingUnseen;
      return records.asynchronous() && !asynchronous_calls_are_recorded_ ? kUnknown : kFree;
    }
    if (WaitsForPeers(stack) || InRendezvous(stack)) return kWaitingUnseen;
    switch (records.source()) {
      case Records::NO_GROUP_YET:
        return stack.frames().empty() ? kUnknown : kBeforeInit;
      case Records::SILENT:
        return stack.condition() == Stack::UNINTERRUPTIBLE ? kStopped : kSilent;
      case Records::GONE:
        return kGone;
      default:
        return kUnknown;
    }
  }

  std::vector<int> All(Standing standing) const {
    std::vector<int> ranks;
    for (int rank = 0; rank < graph_.world_size(); ++rank) {
      if (standings_[rank] == standing) ranks.push_back(rank);
    }
    return ranks;
  }

  std::vector<int> Awaited(Standing standing) const {
    std::vector<bool> is_awaited(graph_.world_size());
    for (const Place& place : graph_.places()) {
      for (const int rank : place.awaited) is_awaited[rank] = true;
    }
    std::vector<int> ranks = All(standing);
    std::erase_if(ranks, [&](int rank) { return !is_awaited[rank]; });
    return ranks;
  }

  // Of the places that await the rank, the one that awaits the fewest is the nearest to the fault.
  const Place& PlaceThatAwaits(int rank) const {
    const Place* nearest = nullptr;
    for (const Place& place : graph_.places()) {
      if (std::ranges::binary_search(place.awaited, rank) &&
          (nearest == nullptr || place.awaited.size() < nearest->awaited.size()))
        nearest = &place;
    }
    return *nearest;
  }

  bool IsUnresponsive(int rank) const {
    using enum Standing;
    return standings_[rank] == kStopped || standings_[rank] == kSilent ||
           standings_[rank] == kCutOff;
  }

  // "; it is at train.py:88 in load", or the like.
  std::string Whereabouts(const std::vector<int>& suspects) const {
    const int rank = suspects.front();
    const Stack& stack = *stacks_[rank];
    const std::string it = suspects.size() == 1 ? "; it" : absl::StrCat("; rank ", rank);
    const std::string_view error = ErrorLine(graph_.RecordsOf(rank).traceback());
    const std::string at = Shorten(OwnFrame(stack));
    switch (standings_[rank]) {
      case Standing::kCutOff:
        return "; the node does not answer";
      case Standing::kStopped:
        return absl::StrCat(it, " is ", InWords(stack.condition()));
      case Standing::kSilent:
        return absl::StrCat(it, " holds the GIL", at.empty() ? "" : " at ", at);
      case Standing::kLeaving:
      case Standing::kGone:
        return absl::StrCat(it, stack.condition() == Stack::EXITED ? " has exited" : " is exiting",
                            error.empty() ? "" : " after ", error);
      default:
        if (at.empty()) return "";
        return absl::StrCat(it, " is at ", at, error.empty() ? "" : ", handling ", error);
    }
  }

  static std::string RanksWait(int64_t count) {
    return Count(count, "rank") + (count == 1 ? " waits" : " wait");
  }

  // The suspects all have the same standing, and a place awaits each of them.
  std::optional<Conclusion> Accuse(const std::vector<int>& suspects) const {
    if (suspects.empty()) return std::nullopt;
    const Place& place = PlaceThatAwaits(suspects.front());
    std::vector<int> here;
    std::vector<int> elsewhere;
    for (const int rank : suspects)
      (std::ranges::binary_search(place.awaited, rank) ? here : elsewhere).push_back(rank);
    const bool unresponsive = IsUnresponsive(suspects.front());
    std::string text = testimony_.Name(here);
    if (unresponsive) {
      absl::StrAppend(&text, " did not answer, while ", RanksWait(std::ssize(place.waiters)),
                      " in ", place.Describe());
    } else if (place.group == nullptr) {
      absl::StrAppend(&text, " never matched ", place.Describe());
    } else {
      absl::StrAppend(&text, " never reached ", place.Describe(), ", where ",
                      RanksWait(std::ssize(place.waiters)));
    }
    text += Whereabouts(here);
    if (!elsewhere.empty())
      absl::StrAppend(&text, "; other ranks wait for ", testimony_.Name(elsewhere));
    return Conclusion{unresponsive ? Diagnosis::UNRESPONSIVE : Diagnosis::NEVER_ARRIVED, suspects,
                      text, place.Describe()};
  }

  // A collective under `if rank == 0`, or one batch too many: most of the group has finished well.
  std::optional<Conclusion> FindExtraCall() const {
    const auto has_finished = [this](int rank) {
      return standings_[rank] == Standing::kLeaving && graph_.RecordsOf(rank).traceback().empty();
    };
    for (const Place& place : graph_.places()) {
      if (place.group == nullptr || !std::ranges::all_of(place.awaited, has_finished) ||
          2 * place.awaited.size() <= place.group->members.size())
        continue;
      return Conclusion{
          Diagnosis::MISMATCH, place.waiters,
          absl::StrCat(testimony_.Name(place.waiters), " called ", place.Describe(), ", but ",
                       ListNumbers("rank", place.awaited), " finished without calling it"),
          place.Describe()};
    }
    return std::nullopt;
  }

  Conclusion SeveralSilent(const std::vector<int>& silent) const {
    const std::string collective = PlaceThatAwaits(silent.front()).Describe();
    return {Diagnosis::UNRESPONSIVE,
            {},
            absl::StrCat("several ranks hold the GIL while others wait in ", collective,
                         ", and the evidence does not single out one of them"),
            collective};
  }

  std::optional<Conclusion> FindAllArrived() const {
    constexpr size_t kMostHosts = 8;
    const auto place =
        std::ranges::find_if(graph_.places(), [](const Place& p) { return p.awaited.empty(); });
    if (place == graph_.places().end()) return std::nullopt;
    Conclusion conclusion{.finding = Diagnosis::ALL_ARRIVED, .collective = place->Describe()};
    std::vector<int>& involved = conclusion.involved;
    involved = place->group != nullptr ? place->group->members : place->waiters;
    if (place->group == nullptr) {
      for (const v1::Transfer& transfer : graph_.RecordsOf(involved[0]).transfers())
        involved.push_back(transfer.peer());
    }
    const std::vector<std::string> hosts = testimony_.HostsOf(involved);
    conclusion.text = absl::StrCat(
        "every member reached ", conclusion.collective,
        ", so no rank is to blame: the fault is in a GPU or the network of ",
        absl::StrJoin(hosts | std::views::take(kMostHosts), ", "),
        hosts.size() > kMostHosts
            ? absl::StrCat(" and ", Count(std::ssize(hosts) - int64_t{kMostHosts}, "more host"))
            : "");
    return conclusion;
  }

  // No record says whom these ranks wait for, so a suspect can be found only by elimination.
  std::optional<Conclusion> FollowUnseenWaits() const {
    using enum Standing;
    const int64_t unseen = std::ssize(All(kWaitingUnseen));
    const int64_t waiting = unseen + std::ssize(All(kWaiting));
    const auto has_group_or_gave_up = [](const Records& records) {
      return records.source() == Records::ANSWERED || records.symptom() != v1::NO_SYMPTOM;
    };
    if (unseen == 0 || std::ranges::none_of(testimony_.records, has_group_or_gave_up))
      return std::nullopt;
    if (const auto late = All(kBeforeInit); testimony_.had_time && !late.empty()) {
      return Conclusion{
          Diagnosis::NEVER_ARRIVED, late,
          absl::StrCat(testimony_.Name(late), " never reached init_process_group, while ",
                       RanksWait(waiting), Whereabouts(late)),
          "init_process_group"};
    }
    if (waiting != graph_.world_size() - 1) return std::nullopt;
    const std::vector<Standing> candidates =
        testimony_.had_time ? std::vector{kFree, kStopped, kSilent} : std::vector{kLeaving, kGone};
    for (const Standing standing : candidates) {
      const std::vector<int> last = All(standing);
      if (last.empty()) continue;
      return Conclusion{
          IsUnresponsive(last[0]) ? Diagnosis::UNRESPONSIVE : Diagnosis::NEVER_ARRIVED, last,
          absl::StrCat(testimony_.Name(last), " is the only rank that does not wait for a peer",
                       Whereabouts(last))};
    }
    return std::nullopt;
  }

  const WaitGraph& graph_;
  const Testimony& testimony_;
  const Stack no_stack_;
  // Both by rank.
  std::vector<const Stack*> stacks_;
  std::vector<Standing> standings_;
  bool asynchronous_calls_are_recorded_ = false;
};

}  // namespace

std::optional<Conclusion> FollowWaits(const WaitGraph& graph, const Testimony& testimony) {
  return Follower(graph, testimony).Conclude();
}

}  // namespace ptlaunch
