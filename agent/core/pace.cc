#include "agent/core/pace.h"

#include <cmath>

#include "absl/strings/str_cat.h"
#include "lib/job/numbers.h"
#include "lib/text/text.h"

namespace ptlaunch::agent {
namespace {

constexpr double kWindowSeconds = 30;
constexpr size_t kMostReadings = 256;

}  // namespace

void Pace::Take(absl::Duration now, const Stepped& stepped) {
  TakeNumbers(stepped);
  const v1::Step& step = stepped.step;
  const Kind kind = !stepped.is_heartbeat ? Kind::kOptimizer
                    : step.has_step()     ? Kind::kNumbered
                                          : Kind::kCounted;
  const Source source{kind, stepped.rank};
  if (source_ && source > *source_) return;
  const Reading reading{step.has_step() ? step.step() : step.count(), step.time()};
  if (std::exchange(source_, source) != source) readings_.clear();
  if (!readings_.empty() && reading.step == readings_.back().step) return;
  // A script may count its steps anew in each epoch.
  if (!readings_.empty() && reading.step < readings_.back().step) readings_.clear();
  readings_.push_back(reading);
  last_step_ = now;
  while (readings_.size() > kMostReadings ||
         (readings_.size() > 2 && reading.time - readings_[1].time >= kWindowSeconds))
    readings_.pop_front();
}

void Pace::TakeNumbers(const Stepped& stepped) {
  for (const v1::Number& number : stepped.step.numbers()) {
    if (number.name().size() > kLongestNumberName ||
        (numbers_.size() == kMostNumbers && !numbers_.contains(number.name())))
      continue;
    auto& [rank, value] = numbers_.try_emplace(number.name(), stepped.rank, 0).first->second;
    if (stepped.rank > rank) continue;
    rank = stepped.rank;
    value = number.value();
  }
  if (bad_loss_.empty() && !stepped.step.bad_loss().empty()) {
    bad_loss_ = absl::StrCat("rank ", stepped.rank, " reports that ",
                             Printable(stepped.step.bad_loss().substr(0, 2 * kLongestNumberName)));
  }
}

void Pace::CopyTo(absl::Duration now, v1::AgentState& state) const {
  if (!source_) return;
  state.set_bad_loss(bad_loss_);
  v1::Pace& pace = *state.mutable_pace();
  const Reading& first = readings_.front();
  const Reading& last = readings_.back();
  pace.set_rank(source_->second);
  pace.set_step(last.step);
  pace.set_is_stated(source_->first == Kind::kNumbered);
  const double rate =
      (static_cast<double>(last.step) - static_cast<double>(first.step)) / (last.time - first.time);
  if (std::isfinite(rate) && rate > 0) pace.set_steps_per_second(rate);
  pace.set_idle_ms(absl::ToInt64Milliseconds(now - last_step_));
  for (const auto& [name, from] : numbers_) {
    v1::Number& number = *pace.add_numbers();
    number.set_name(name);
    number.set_value(from.second);
  }
}

}  // namespace ptlaunch::agent
