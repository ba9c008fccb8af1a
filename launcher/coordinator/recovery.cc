#include "launcher/coordinator/recovery.h"

#include <algorithm>
#include <utility>
#include <vector>

#include "absl/strings/str_cat.h"
#include "lib/failure/cause.h"
#include "lib/job/guards.h"
#include "lib/text/text.h"

namespace ptlaunch::coordinator {

Recovery::Recovery(absl::Duration now, v1::Ticket generation, bool host_was_lost,
                   const Timeouts& timeouts)
    : began_(now),
      generation_(std::move(generation)),
      host_was_lost_(host_was_lost),
      timeouts_(timeouts) {
  for (int rank = 0; rank < generation_.node_count(); ++rank)
    vacancies_.insert(vacancies_.end(), rank);
}

bool Recovery::Fill(const v1::AgentState& state) {
  const v1::Ticket& ticket = state.ticket();
  return ticket.coordinator_id() == generation_.coordinator_id() &&
         ticket.generation() == generation_.generation() &&
         state.generation() == generation_.generation() &&
         vacancies_.erase(ticket.node_rank()) == 1;
}

bool Recovery::OnlyTheHostIsMissing() const {
  return host_was_lost_ && (vacancies_.size() == 1 || !IsOn(Guard::kWaitForFormerMembers));
}

std::optional<v1::Cause> Recovery::Overdue(absl::Duration now, const Roster& roster,
                                           bool patient) const {
  const absl::Duration waited = now - began_;
  if (vacancies_.empty() || waited < timeouts_.lease) return std::nullopt;
  // The old coordinator may have died while it was sending tickets. A member that never got its
  // ticket looks like an idle node that does not know that it is a spare.
  const auto may_be_member = [this](const auto& entry) {
    const Node& node = entry.second;
    return node.ready && node.state.spare_of().generation() != generation_.generation();
  };
  const bool never_started =
      std::ssize(vacancies_) <= std::ranges::count_if(roster.nodes(), may_be_member);
  if (patient && !never_started && waited < timeouts_.last_lease) return std::nullopt;

  const std::string who =
      ListNumbers("node rank", std::vector(vacancies_.begin(), vacancies_.end()));
  return never_started
             ? MakeCause(v1::Cause::COORDINATOR_REPLACED,
                         absl::StrCat("the coordinator was restarted before it had started ", who))
             : MakeCause(v1::Cause::NODE_LOST,
                         absl::StrCat(who, " did not report back to the restarted coordinator"));
}

int Recovery::WriteOff() {
  wrote_off_ = true;
  return static_cast<int>(std::exchange(vacancies_, {}).size());
}

}  // namespace ptlaunch::coordinator
