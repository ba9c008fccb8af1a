#include "launcher/coordinator/timekeeper.h"

#include <algorithm>

namespace ptlaunch::coordinator {
namespace {

int64_t MomentOf(int64_t heard_ms, int64_t age_ms) {
  return heard_ms - std::clamp<int64_t>(age_ms, 0, std::max<int64_t>(heard_ms, 0));
}

}  // namespace

void Timekeeper::TakeReport(int64_t unix_millis, const v1::AgentState& state) {
  has_witness_ = true;
  if (!state.has_steps()) return;
  const v1::StepSpan& steps = state.steps();
  const int base_rank = state.ticket().base_rank();
  const bool is_alike = leader_ && steps.numbering() == leader_->steps.numbering();
  const bool leads = !leader_ || base_rank == leader_->base_rank ||
                     steps.numbering() > leader_->steps.numbering() ||
                     (is_alike && base_rank < leader_->base_rank);
  if (leads) leader_ = {base_rank, steps, unix_millis};
  const bool is_later = leads ? !is_alike || steps.last_step() >= last_step_
                              : is_alike && steps.last_step() > last_step_;
  if (is_later) {
    last_step_ = steps.last_step();
    last_step_ms_ = MomentOf(unix_millis, steps.last_age_ms());
  }
  saving_ms_ = std::max(saving_ms_, steps.saving_ms());
}

Sighting Timekeeper::SightingAt(int64_t unix_millis) const {
  Sighting sighting{.now_ms = unix_millis, .has_witness = has_witness_};
  if (!leader_) return sighting;
  v1::StepSpan& steps = sighting.steps.emplace(leader_->steps);
  const int64_t saved_until = MomentOf(leader_->heard_ms, steps.save_age_ms());
  steps.set_first_age_ms(unix_millis - MomentOf(leader_->heard_ms, steps.first_age_ms()));
  steps.set_save_age_ms(unix_millis - saved_until);
  steps.set_last_step(last_step_);
  steps.set_last_age_ms(unix_millis - last_step_ms_);
  steps.set_saving_ms(saving_ms_);
  if (saved_until < last_step_ms_) steps.clear_late_saving_ms();
  return sighting;
}

}  // namespace ptlaunch::coordinator
