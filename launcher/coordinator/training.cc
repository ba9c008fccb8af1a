#include "launcher/coordinator/training.h"

#include <iterator>

#include "lib/job/numbers.h"

namespace ptlaunch::coordinator {

void Training::TakeReport(absl::Duration now, const v1::AgentState& state, int base_rank) {
  if (!state.has_pace() && state.arrivals().empty()) return;
  Member& member = members_[base_rank];
  member.hostname = state.node().hostname();
  member.heard = now;
  if (state.has_pace()) member.pace = state.pace();
  for (const v1::Arrivals& arrivals : state.arrivals()) {
    const int64_t local_rank = int64_t{arrivals.rank()} - base_rank;
    if (local_rank >= 0 && local_rank < state.node().nproc()) stragglers_.Add(now, arrivals);
  }
}

// In a pipeline only the last stage has the loss, so each number is looked for on every member.
std::optional<v1::Pace> Training::PaceAt(absl::Duration now) const {
  std::optional<v1::Pace> pace;
  std::map<std::string_view, const v1::Number*> numbers;
  for (const auto& [base_rank, member] : members_) {
    if (!member.pace) continue;
    if (!pace) {
      pace = member.pace;
      pace->set_idle_ms(
          absl::ToInt64Milliseconds(absl::Milliseconds(pace->idle_ms()) + now - member.heard));
      pace->clear_numbers();
    }
    for (const v1::Number& number : member.pace->numbers()) {
      if (numbers.size() < kMostNumbers && number.name().size() <= kLongestNumberName)
        numbers.try_emplace(number.name(), &number);
    }
  }
  for (const auto& [name, number] : numbers) *pace->add_numbers() = *number;
  return pace;
}

std::vector<v1::Straggler> Training::FindStragglers(const std::optional<v1::Pace>& pace) const {
  const double rate = pace ? pace->steps_per_second() : 0;
  std::vector<v1::Straggler> found = stragglers_.Find(rate > 0 ? 1 / rate : 0);
  for (v1::Straggler& straggler : found)
    straggler.set_hostname(std::prev(members_.upper_bound(straggler.rank()))->second.hostname);
  return found;
}

}  // namespace ptlaunch::coordinator
