#include "lib/failure/stacks.h"

#include <algorithm>
#include <ranges>
#include <utility>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "lib/failure/rank_ranges.h"
#include "lib/text/text.h"

namespace ptlaunch {

using v1::Stack;

void StackMerger::Add(const Stack& stack) {
  if (stack.ranks().empty()) return;
  const auto [entry, is_new] = by_place_.try_emplace(
      absl::StrCat(stack.condition(), absl::StrJoin(stack.frames(), "\n")), stack);
  if (is_new) return;
  Stack& merged = entry->second;
  const int old_size = merged.ranks_size();
  merged.mutable_ranks()->MergeFrom(stack.ranks());
  merged.set_on_gpu(merged.on_gpu() || stack.on_gpu());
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

bool InRendezvous(const Stack& stack) {
  return std::ranges::any_of(stack.frames(), [](std::string_view frame) {
    return frame.contains(" in init_process_group");
  });
}

// Only the innermost frame tells: the whole of a model's forward pass runs below DDP's frames.
bool WaitsForPeers(const Stack& stack) {
  if (stack.frames().empty()) return stack.condition() == Stack::GAVE_UP;
  const std::string_view frame = stack.frames(0);
  // On gloo, DDP's backward pass ends by waiting for its all-reduces. On a GPU it does not.
  return frame.contains("/torch/distributed/") || frame.contains("/torch/nn/parallel/") ||
         frame.contains("/ptlaunch/_native.py") ||
         (frame.contains(" in _engine_run_backward") && !stack.on_gpu());
}

std::string_view OwnFrame(const Stack& stack) {
  if (stack.frames().empty()) return "";
  const auto own = std::ranges::find_if(stack.frames(), [](std::string_view frame) {
    return !frame.contains("/lib/python") && !frame.contains("<frozen ");
  });
  return own == stack.frames().end() ? stack.frames(0) : *own;
}

std::string_view InWords(Stack::Condition condition) {
  switch (condition) {
    case Stack::STOPPED:
      return "stopped by a signal or a debugger";
    case Stack::UNINTERRUPTIBLE:
      return "in uninterruptible sleep (state D)";
    case Stack::EXITED:
      return "already exited";
    case Stack::GAVE_UP:
      return "exited after waiting for peers in vain";
    default:
      return "";
  }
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
