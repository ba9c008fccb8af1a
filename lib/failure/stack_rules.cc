#include "lib/failure/stack_rules.h"

#include <algorithm>
#include <functional>
#include <ranges>
#include <string>
#include <vector>

#include "absl/strings/str_cat.h"
#include "lib/failure/stacks.h"
#include "lib/text/text.h"

namespace ptlaunch {
namespace {

using v1::Diagnosis;
using v1::Stack;
using Predicate = std::function<bool(const Stack&)>;

struct Rule {
  Predicate holds;
  Diagnosis::Finding finding;
  std::string reason;
  int most_suspects = INT32_MAX;
};

int RanksWhere(const std::vector<Stack>& stacks, const Predicate& holds) {
  int count = 0;
  for (const Stack& stack : stacks) count += holds(stack) ? stack.ranks_size() : 0;
  return count;
}

Rule RuleFor(Stack::Condition condition) {
  return {[condition](const Stack& stack) { return stack.condition() == condition; },
          Diagnosis::UNRESPONSIVE, std::string(InWords(condition))};
}

void AddRulesOfPlace(const std::vector<Stack>& stacks, int all, std::vector<Rule>& rules) {
  const int most = std::ranges::max_element(stacks, {}, &Stack::ranks_size)->ranks_size();
  const int meeting = RanksWhere(stacks, InRendezvous);
  const int waiting = RanksWhere(stacks, WaitsForPeers);
  if (meeting > 0) {
    rules.push_back({[](const Stack& s) { return !InRendezvous(s) && !WaitsForPeers(s); },
                     Diagnosis::NEVER_ARRIVED,
                     absl::StrCat("has not reached init_process_group, with ",
                                  Count(meeting, "rank"), " waiting there")});
  }
  // Suppose that most ranks share a place outside a collective. They may be waiting too, for an
  // asynchronous handle or for their GPU. Or they may all be stuck while the rest wait for them.
  const auto is_crowd = [all](const Stack& stack) {
    return 2 * stack.ranks_size() > all && !WaitsForPeers(stack) &&
           stack.condition() == Stack::RUNNING;
  };
  if (waiting > 0 && std::ranges::any_of(stacks, is_crowd)) return;
  // On a GPU a rank waits at its next synchronisation, which can be any line. Healthy ranks thus
  // stand at several lines, and rank 0 often has a line of its own, where it prints the loss.
  const bool on_gpu = std::ranges::any_of(stacks, &Stack::on_gpu);
  // Likewise, if the only ranks that are seen to wait have timed out, others may be about to.
  const auto is_waiting_now = [](const Stack& s) {
    return WaitsForPeers(s) && !s.frames().empty();
  };
  const int most_suspects =
      on_gpu || (waiting > 0 && std::ranges::none_of(stacks, is_waiting_now)) ? 1 : INT32_MAX;
  // A rank without a stack may be waiting too, so one that has given up is no evidence against it.
  const auto is_unseen = [](const Stack& stack) {
    return stack.frames().empty() && stack.condition() == Stack::RUNNING;
  };
  if (waiting > 0 && std::ranges::none_of(stacks, is_unseen)) {
    rules.push_back(
        {std::not_fn(WaitsForPeers), Diagnosis::NEVER_ARRIVED,
         absl::StrCat("not in a collective, with ", Count(waiting, "rank"), " waiting in one"),
         most_suspects});
  }
  const auto is_odd = [most](const Stack& stack) {
    return stack.ranks_size() < most && !stack.frames().empty();
  };
  if (2 * most > all && !(on_gpu && is_odd(stacks.front()))) {
    rules.push_back({is_odd, Diagnosis::NO_FINDING,
                     absl::StrCat("not where the other ", Count(most, "rank"), " are"),
                     most_suspects});
  }
}

Conclusion Accuse(const std::vector<Stack>& stacks, const Rule& rule) {
  Conclusion conclusion{rule.finding};
  std::vector<int>& suspects = conclusion.suspects;
  for (const Stack& stack : stacks | std::views::filter(rule.holds))
    suspects.insert(suspects.end(), stack.ranks().begin(), stack.ranks().end());
  std::ranges::sort(suspects);
  const Stack& first = *std::ranges::find_if(stacks, rule.holds);
  const bool alike = std::ssize(suspects) == first.ranks_size();
  conclusion.text = absl::StrCat(
      "suspect ", ListNumbers("rank", suspects),
      suspects.size() == 1 ? absl::StrCat(" (", first.hostname(), ")") : "",
      alike && !first.frames().empty() ? absl::StrCat(" at ", OwnFrame(first)) : "", ": ",
      alike && first.condition() == Stack::EXITED ? "already exited, and so " : "", rule.reason);
  return conclusion;
}

}  // namespace

std::optional<Conclusion> ApplyStackRules(const Testimony& testimony, bool conditions_only) {
  const std::vector<Stack>& stacks = testimony.stacks;
  if (stacks.empty()) return std::nullopt;
  const int all = RanksWhere(stacks, [](const Stack&) { return true; });
  std::vector<Rule> rules = {RuleFor(Stack::STOPPED), RuleFor(Stack::UNINTERRUPTIBLE)};
  if (!conditions_only) AddRulesOfPlace(stacks, all, rules);
  // The first rule that picks some ranks, but not all.
  for (const Rule& rule : rules) {
    const int count = RanksWhere(stacks, rule.holds);
    if (count > 0 && count < all && count <= rule.most_suspects) return Accuse(stacks, rule);
  }
  return std::nullopt;
}

}  // namespace ptlaunch
