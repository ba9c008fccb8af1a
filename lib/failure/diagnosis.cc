#include "lib/failure/diagnosis.h"

#include <algorithm>
#include <array>
#include <functional>
#include <map>
#include <ranges>
#include <tuple>
#include <utility>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "lib/failure/rank_ranges.h"
#include "lib/text/text.h"

namespace ptlaunch {
namespace {

using v1::Stack;
using Predicate = std::function<bool(const Stack&)>;

// A diagnosis goes to every node.
constexpr int kMostStacks = 32;

std::string_view InWords(Stack::Condition condition) {
  switch (condition) {
    case Stack::STOPPED:
      return "stopped by a signal or a debugger";
    case Stack::UNINTERRUPTIBLE:
      return "in uninterruptible sleep (state D)";
    case Stack::EXITED:
      return "already exited";
    default:
      return "";
  }
}

bool HasFrame(const Stack& stack, std::string_view text) {
  return std::ranges::any_of(stack.frames(),
                             [text](std::string_view frame) { return frame.contains(text); });
}

bool InRendezvous(const Stack& stack) { return HasFrame(stack, " in init_process_group"); }

// Only the innermost frame tells: the whole of a model's forward pass runs below DDP's frames.
bool WaitsForPeers(const Stack& stack) {
  constexpr auto kPlaces =
      std::to_array<std::string_view>({"/torch/distributed/", "/torch/nn/parallel/",
                                       " in _engine_run_backward", "/ptlaunch/_native.py"});
  return !stack.frames().empty() && std::ranges::any_of(kPlaces, [&](std::string_view place) {
    return stack.frames(0).contains(place);
  });
}

// The innermost frame of the user's own code, if there is one.
std::string Where(const Stack& stack) {
  if (stack.frames().empty()) return "";
  const auto own = std::ranges::find_if(stack.frames(), [](std::string_view frame) {
    return !frame.contains("/lib/python") && !frame.contains("<frozen ");
  });
  return absl::StrCat(" at ", own == stack.frames().end() ? stack.frames(0) : *own);
}

int RanksWhere(const std::vector<Stack>& stacks, const Predicate& holds) {
  int count = 0;
  for (const Stack& stack : stacks) count += holds(stack) ? stack.ranks_size() : 0;
  return count;
}

struct Suspicion {
  Predicate holds;
  std::string reason;
};

// The first rule that picks some ranks, but not all.
std::optional<Suspicion> Suspect(const std::vector<Stack>& stacks) {
  const int all = RanksWhere(stacks, [](const Stack&) { return true; });
  const int most =
      stacks.empty() ? 0 : std::ranges::max_element(stacks, {}, &Stack::ranks_size)->ranks_size();
  const int meeting = RanksWhere(stacks, InRendezvous);
  const int waiting = RanksWhere(stacks, WaitsForPeers);
  const auto in = [](Stack::Condition condition) {
    return [condition](const Stack& stack) { return stack.condition() == condition; };
  };
  const auto rules = std::to_array<Suspicion>({
      {in(Stack::STOPPED), std::string(InWords(Stack::STOPPED))},
      {in(Stack::UNINTERRUPTIBLE), std::string(InWords(Stack::UNINTERRUPTIBLE))},
      {[meeting](const Stack& stack) {
         return meeting > 0 && !InRendezvous(stack) && !WaitsForPeers(stack);
       },
       absl::StrCat("has not reached init_process_group, with ", Count(meeting, "rank"),
                    " waiting there")},
      {[waiting](const Stack& stack) { return waiting > 0 && !WaitsForPeers(stack); },
       absl::StrCat("not in a collective, with ", Count(waiting, "rank"), " waiting in one")},
      {[all, most](const Stack& stack) {
         return 2 * most > all && stack.ranks_size() < most && stack.condition() != Stack::EXITED;
       },
       absl::StrCat("not where the other ", Count(most, "rank"), " are")},
  });
  // Suppose that most ranks share a place outside a collective. They may be waiting too, for an
  // asynchronous handle or for their GPU. Or they may all be stuck while the rest wait for them.
  const bool ambiguous = waiting > 0 && std::ranges::any_of(stacks, [all](const Stack& stack) {
                           return 2 * stack.ranks_size() > all && !WaitsForPeers(stack) &&
                                  stack.condition() == Stack::RUNNING;
                         });
  constexpr size_t kFirmRules = 3;
  for (const Suspicion& rule : rules | std::views::take(ambiguous ? kFirmRules : rules.size())) {
    if (const int count = RanksWhere(stacks, rule.holds); count > 0 && count < all) return rule;
  }
  return std::nullopt;
}

}  // namespace

void StackMerger::Add(const Stack& stack) {
  if (stack.ranks().empty()) return;
  const auto [entry, is_new] = by_place_.try_emplace(
      absl::StrCat(stack.condition(), absl::StrJoin(stack.frames(), "\n")), stack);
  if (is_new) return;
  Stack& merged = entry->second;
  const int old_size = merged.ranks_size();
  merged.mutable_ranks()->MergeFrom(stack.ranks());
  // The lowest rank stays in front, and gives the hostname.
  if (stack.ranks(0) >= merged.ranks(0)) return;
  merged.mutable_ranks()->SwapElements(0, old_size);
  merged.set_hostname(stack.hostname());
}

std::vector<Stack> StackMerger::Take() {
  std::vector<Stack> stacks;
  for (auto& [place, stack] : std::exchange(by_place_, {})) {
    std::ranges::sort(*stack.mutable_ranks());
    stacks.push_back(std::move(stack));
  }
  std::ranges::sort(stacks, {}, [](const Stack& stack) { return stack.ranks(0); });
  return stacks;
}

std::vector<Stack> MergeStacks(const std::vector<Stack>& stacks) {
  StackMerger merger;
  for (const Stack& stack : stacks) merger.Add(stack);
  return merger.Take();
}

v1::Diagnosis Diagnose(std::vector<Stack> stacks) {
  stacks = MergeStacks(stacks);
  const std::optional<Suspicion> suspicion = Suspect(stacks);
  const auto is_suspect = [&](const Stack& stack) { return suspicion && suspicion->holds(stack); };
  std::ranges::stable_sort(stacks, {}, [&](const Stack& stack) {
    return std::pair(!is_suspect(stack), stack.ranks_size());
  });

  v1::Diagnosis diagnosis;
  for (const Stack& stack : stacks | std::views::filter(is_suspect))
    diagnosis.mutable_suspects()->MergeFrom(stack.ranks());
  std::ranges::sort(*diagnosis.mutable_suspects());
  if (suspicion) {
    const Stack& first = stacks.front();
    const bool alike = diagnosis.suspects_size() == first.ranks_size();
    diagnosis.set_conclusion(Printable(absl::StrCat(
        "suspect ", ListNumbers("rank", diagnosis.suspects()),
        diagnosis.suspects_size() == 1 ? absl::StrCat(" (", first.hostname(), ")") : "",
        alike ? Where(first) : "", ": ",
        alike && first.condition() == Stack::EXITED ? "already exited, and so " : "",
        suspicion->reason)));
  } else {
    diagnosis.set_conclusion("the evidence does not single out a rank");
  }
  // The last is where most ranks are.
  if (std::ssize(stacks) > kMostStacks)
    stacks.erase(stacks.begin() + kMostStacks - 1, stacks.end() - 1);
  diagnosis.mutable_stacks()->Assign(stacks.begin(), stacks.end());
  return diagnosis;
}

std::string DescribeStacks(const v1::Diagnosis& diagnosis, int most_frames) {
  std::string text;
  for (const Stack& stack : diagnosis.stacks()) {
    const std::vector<int> ranks = RanksOf(stack);
    absl::StrAppend(&text, "\n  ", ListNumbers("rank", ranks, stack.rank_ranges().omitted()));
    if (ranks.size() == 1) absl::StrAppend(&text, " (", Printable(stack.hostname()), ")");
    if (stack.condition() != Stack::RUNNING) {
      absl::StrAppend(&text, ": ", InWords(stack.condition()));
    } else if (stack.frames().empty()) {
      absl::StrAppend(&text, ": no Python stack");
    }
    for (const std::string& frame : stack.frames() | std::views::take(most_frames))
      absl::StrAppend(&text, "\n    ", Printable(frame));
    if (stack.frames_size() > most_frames) absl::StrAppend(&text, "\n    ...");
  }
  return text;
}

}  // namespace ptlaunch
