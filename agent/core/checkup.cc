#include "agent/core/checkup.h"

#include <utility>

namespace ptlaunch::agent {
namespace {

constexpr absl::Duration kSpareInterval = absl::Minutes(5);
constexpr absl::Duration kDevicePatience = absl::Seconds(1);

}  // namespace

v1::Health Checkup::health() const {
  v1::Health health = devices_;
  if (health.grade() == v1::Health::FAULTY && has_own_failure_) health.set_grade(v1::Health::UNFIT);
  if (command_finding_.empty() || health.grade() == v1::Health::UNFIT) return health;
  health.set_grade(v1::Health::UNFIT);
  health.set_finding(command_finding_);
  return health;
}

std::vector<CheckHealth> Checkup::OnFailure(bool is_own) {
  has_own_failure_ |= is_own;
  if (std::exchange(has_failed_, true) || !watches_devices_) return {};
  return {CheckHealth::kDevices};
}

// The user's command may need the GPUs, so it runs only once the workers have let go of them.
std::vector<CheckHealth> Checkup::OnWorkersGone(absl::Duration now, bool is_last) {
  std::vector<CheckHealth> checks;
  if (!has_failed_) return checks;
  if (watches_devices_ && is_last) {
    awaits_devices_until_ = now + kDevicePatience;
    checks.push_back(CheckHealth::kDevices);
  }
  if (has_command_) {
    awaits_command_ = command_runs_ = true;
    checks.push_back(CheckHealth::kCommand);
  }
  return checks;
}

std::vector<CheckHealth> Checkup::Interrupt() {
  if (health().grade() != v1::Health::UNFIT) has_own_failure_ = false;
  has_failed_ = awaits_command_ = false;
  awaits_devices_until_.reset();
  if (!std::exchange(command_runs_, false)) return {};
  return {CheckHealth::kCancelCommand};
}

std::vector<CheckHealth> Checkup::OnTick(absl::Duration now, bool is_spare) {
  if (awaits_devices_until_ && now >= *awaits_devices_until_) awaits_devices_until_.reset();
  if (!is_spare || !has_command_ || command_runs_ || now - last_command_ < kSpareInterval)
    return {};
  command_runs_ = true;
  return {CheckHealth::kCommand};
}

void Checkup::Take(const DevicesChecked& checked) {
  if (checked.was_asked) awaits_devices_until_.reset();
  if (devices_.grade() < v1::Health::FAULTY) devices_ = checked.health;
}

void Checkup::Take(absl::Duration now, const CommandChecked& checked) {
  awaits_command_ = command_runs_ = false;
  last_command_ = now;
  if (command_finding_.empty()) command_finding_ = checked.finding;
}

}  // namespace ptlaunch::agent
