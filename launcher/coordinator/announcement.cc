#include "launcher/coordinator/announcement.h"

#include "lib/failure/rank_ranges.h"
#include "lib/job/capabilities.h"

namespace ptlaunch::coordinator {

const rpc::SharedPart& Announcement::For(const v1::Node& node) const {
  const bool reads_ranges = Can(node, v1::RANK_RANGES);
  rpc::SharedPart& part = parts_[node.wants_history() ? 1 : 0][reads_ranges ? 1 : 0];
  if (part != nullptr) return part;

  const auto convert = !reads_ranges ? ToLists : node.wants_history() ? ToRanges : Abridge;
  const auto tailor = [convert](auto& has_cause) {
    if (has_cause.cause().evidence().has_diagnosis())
      convert(*has_cause.mutable_cause()->mutable_evidence()->mutable_diagnosis());
  };
  v1::Directive directive = node.wants_history() ? full_ : brief_;
  if (directive.has_ended()) tailor(*directive.mutable_ended());
  if (directive.has_verdict()) {
    tailor(*directive.mutable_verdict());
    for (v1::Generation& entry : *directive.mutable_verdict()->mutable_history()) tailor(entry);
  }
  return part = rpc::Share(directive);
}

Announcement AnnounceVerdict(const std::optional<v1::Cause>& cause, const History& history,
                             bool in_generation, const v1::Timesheet& timesheet) {
  v1::Directive brief;
  v1::Verdict& verdict = *brief.mutable_verdict();
  if (cause) *verdict.mutable_cause() = *cause;
  *verdict.mutable_timesheet() = timesheet;
  v1::Directive full = brief;
  if (in_generation) (*verdict.add_history() = history.entries().back()).clear_hosts();
  full.mutable_verdict()->mutable_history()->Assign(history.entries().begin(),
                                                    history.entries().end());
  return {std::move(brief), std::move(full)};
}

}  // namespace ptlaunch::coordinator
