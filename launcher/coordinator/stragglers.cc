#include "launcher/coordinator/stragglers.h"

#include <algorithm>
#include <cmath>

namespace ptlaunch::coordinator {
namespace {

constexpr absl::Duration kLongestWaitForMembers = absl::Seconds(30);
constexpr size_t kFewestSteps = 10;
constexpr size_t kMostSteps = 30;
constexpr double kLeastLagSeconds = 0.01;
constexpr double kLeastLagOfAStep = 0.02;
// Shorter waits are noise, which would add up over the many collectives of a step.
constexpr double kLeastWaitSeconds = 0.002;
constexpr size_t kMostStragglers = 16;

}  // namespace

void Stragglers::Add(absl::Duration now, const v1::Arrivals& arrivals) {
  if (now >= next_sweep_) {
    next_sweep_ = now + kLongestWaitForMembers;
    std::erase_if(open_, [now](const auto& entry) {
      return now - entry.second.first_heard >= kLongestWaitForMembers;
    });
  }
  if (!std::isfinite(arrivals.time())) return;
  for (const v1::GroupArrivals& group : arrivals.groups()) {
    const int count = std::min({group.numbers_size(), group.steps_size(), group.offsets_size()});
    for (int i = 0; i < count && group.size() > 1; ++i) {
      const auto entry = open_.try_emplace({group.key(), group.numbers(i)}, now).first;
      std::vector<Arrival>& known = entry->second.arrivals;
      known.push_back({arrivals.time() + (static_cast<double>(group.offsets(i)) / 1e6),
                       arrivals.rank(), group.steps(i)});
      if (std::ssize(known) < group.size()) continue;
      Compare(known);
      open_.erase(entry);
    }
  }
}

void Stragglers::Compare(std::vector<Arrival>& arrivals) {
  std::ranges::sort(arrivals, {}, &Arrival::time);
  const double usual = arrivals[(arrivals.size() - 1) / 2].time;
  const double last = arrivals.back().time;
  const auto is_late = [&](const Arrival& arrival) { return 2 * arrival.time > usual + last; };
  // If many ranks are late, they have other work than the rest, as a pipeline's first stage has.
  const bool few_are_late =
      std::ranges::count_if(arrivals, is_late) <= std::max<int64_t>(1, std::ssize(arrivals) / 4);
  for (const Arrival& arrival : arrivals) {
    Step& step = StepOf(arrival);
    if (few_are_late) step.lag = std::max(step.lag, static_cast<float>(arrival.time - usual));
    if (!is_late(arrival) && last - arrival.time >= kLeastWaitSeconds)
      step.wait += static_cast<float>(last - arrival.time);
  }
}

Stragglers::Step& Stragglers::StepOf(const Arrival& arrival) {
  std::vector<Step>& steps = steps_[arrival.rank];
  const auto found = std::ranges::find(steps, arrival.step, &Step::number);
  if (found != steps.end()) return *found;
  if (steps.size() == kMostSteps) steps.erase(std::ranges::min_element(steps, {}, &Step::number));
  return steps.emplace_back(arrival.step);
}

std::vector<v1::Straggler> Stragglers::Find(double step_seconds) const {
  const double least = std::max(kLeastLagSeconds, kLeastLagOfAStep * step_seconds);
  std::vector<v1::Straggler> found;
  std::vector<double> lags;
  for (const auto& [rank, steps] : steps_) {
    if (steps.size() < kFewestSteps) continue;
    lags.clear();
    for (const Step& step : steps) lags.push_back(step.lag);
    std::ranges::sort(lags);
    const double median = lags[lags.size() / 2];
    const auto steady = std::ranges::count_if(
        steps, [median](const Step& step) { return step.lag - step.wait >= median / 2; });
    if (median < least || 5 * steady < 4 * std::ssize(steps)) continue;
    found.emplace_back().set_rank(rank);
    found.back().set_lag(std::round(median * 1e4) / 1e4);
  }
  std::ranges::sort(found, {}, [](const auto& s) { return std::pair(-s.lag(), s.rank()); });
  if (found.size() > kMostStragglers) found.resize(kMostStragglers);
  return found;
}

}  // namespace ptlaunch::coordinator
