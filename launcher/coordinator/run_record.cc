#include "launcher/coordinator/run_record.h"

#include <algorithm>
#include <utility>

#include "lib/job/capabilities.h"
#include "lib/job/timesheet.h"

namespace ptlaunch::coordinator {

std::optional<RunOrder> RunRecord::OrderOf(const v1::AgentState& state) const {
  const v1::Ticket* known = NewestTicket(state);
  if (known == nullptr || !last_started_) return std::nullopt;
  if (inherited_) return CompareRuns(*known, *last_started_);
  // No run can be later than one that began here, whatever another machine's clock said.
  return known->run_id() == last_started_->run_id() ? RunOrder::kSame : RunOrder::kEarlier;
}

v1::Timesheet RunRecord::TimesheetAt(int64_t unix_millis) const {
  if (!history_.entries().empty()) return TimesheetAfter(history_.entries().back(), unix_millis);
  v1::Timesheet sheet;
  sheet.mutable_spent()->set_waiting_ms(unix_millis - began_ms_.value_or(unix_millis));
  return sheet;
}

void RunRecord::NoteNumbers(const v1::AgentState& state) {
  next_generation_ = std::max({next_generation_, state.generation() + 1,
                               state.spare_of().generation() + 1, state.store_generation() + 1});
}

v1::Ticket RunRecord::NextTicket(int64_t unix_millis, int restarts_used) const {
  v1::Ticket ticket;
  ticket.set_coordinator_id(coordinator_id_);
  ticket.set_generation(next_generation_);
  ticket.set_restarts_used(restarts_used);
  ticket.set_started_ms(unix_millis);
  *ticket.mutable_timesheet() = TimesheetAt(unix_millis);
  if (last_started_ && last_started_->run_id() != 0) {
    ticket.set_run_id(last_started_->run_id());
    ticket.set_run_started_ms(last_started_->run_started_ms());
  } else {
    // The run begins now, or it began under a coordinator that gave it no id.
    ticket.set_run_id(coordinator_id_);
    ticket.set_run_started_ms(last_started_ ? last_started_->started_ms() : unix_millis);
  }
  return ticket;
}

void RunRecord::Formed(const v1::Ticket& shared) {
  last_formed_ = shared;
  next_generation_ = std::max(next_generation_, generation() + 1);
}

void RunRecord::Started() {
  last_started_ = last_formed_;
  history_.Record(StartOf(last_formed_));
}

void RunRecord::Inherit(const v1::Ticket& shared) {
  inherited_ = true;
  Formed(shared);
  Started();
}

void RunRecord::Ended(v1::Generation entry) { history_.Record(std::move(entry)); }

void RunRecord::AnnounceRestart() {
  v1::Directive news;
  *news.mutable_ended() = history_.entries().back();
  restarted_generation_ = news.ended().generation();
  v1::Directive brief = news;
  brief.mutable_ended()->clear_hosts();
  restart_news_.emplace(std::move(brief), std::move(news));
}

rpc::SharedPart RunRecord::RestartNewsFor(const v1::AgentState& state) const {
  // A spare keeps the history too, because it may become the coordinator's successor.
  const bool is_spare =
      Can(state.node(), v1::HOST_RECORDS) &&
      std::max(state.generation(), state.spare_of().generation()) <= restarted_generation_;
  if (!restart_news_ || (state.generation() != restarted_generation_ && !is_spare)) return nullptr;
  return restart_news_->For(state.node());
}

}  // namespace ptlaunch::coordinator
