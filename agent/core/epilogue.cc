#include "agent/core/epilogue.h"

#include <optional>
#include <utility>

#include "absl/strings/str_cat.h"
#include "lib/failure/cause.h"
#include "lib/failure/report.h"
#include "lib/job/timesheet.h"

namespace ptlaunch::agent {
namespace {

using v1::Cause;

// A job that runs undisturbed ends in silence, as under torchrun, unless it has lost this much.
constexpr int64_t kLossWorthTellingMs = 60'000;

// 0 if the agent has no calendar.
int64_t UnixMillis(const Epilogue& at) {
  return at.config.epoch ? absl::ToInt64Milliseconds(at.now + *at.config.epoch) : 0;
}

// A node that leaves without the verdict never hears how its last generation has ended. Left
// without a cause, that generation would look like a success.
void CloseLastGeneration(const Epilogue& at, Ending& ending) {
  if (ending.history.empty() || ending.history.back().ended_ms() != 0 || !ending.cause ||
      at.steps == nullptr || at.steps->ticket().generation() != ending.history.back().generation())
    return;
  ending.history.back() =
      at.steps->EntryAt(at.now, at.generation->KnownFailure().value_or(*ending.cause));
}

std::optional<v1::Timesheet> FinalTimesheet(const Epilogue& at, const Ending& ending) {
  if (at.departure.outcome()->has_timesheet()) return at.departure.outcome()->timesheet();
  const bool knows_newest = !ending.history.empty() &&
                            ending.history.back().generation() >= at.newest_ticket.generation();
  const v1::Generation newest = knows_newest ? ending.history.back() : StartOf(at.newest_ticket);
  if (!newest.has_timesheet()) return std::nullopt;
  return TimesheetAfter(newest, UnixMillis(at));
}

bool HasLostTime(const Epilogue& at, const Ending& ending) {
  if (!ending.timesheet || !ending.timesheet->shows_steps()) return false;
  const v1::TimeSpent& spent = ending.timesheet->spent();
  return at.newest_ticket.generation() > 1 ||
         (ending.cause && OutcomeFor(ending.cause->kind()) == Outcome::kFailed) ||
         WallOf(spent) - spent.training_ms() >= kLossWorthTellingMs;
}

// The job's own words for its end, or else the node's.
std::string DescribeEnding(const Epilogue& at, const Cause& cause, bool with_time) {
  if (!at.departure.has_verdict() && cause.kind() == Cause::NODE_EVICTED)
    return absl::StrCat(at.config.node.hostname(), " leaves the job: ", cause.summary());
  const auto& told = at.departure.outcome()->history();
  const bool counted = !told.empty() && told.rbegin()->cause().summary() == cause.summary();
  const int64_t time = counted ? FailureTime(*told.rbegin()) : UnixMillis(at);
  return DescribeEnd(cause, counted ? *told.rbegin() : v1::Generation(), with_time ? time : 0);
}

}  // namespace

std::vector<Effect> Epilogue::Effects() const {
  std::vector<Effect> effects;
  const v1::Verdict& outcome = *departure.outcome();
  const bool has_verdict = departure.has_verdict();
  const bool was_signalled = !has_verdict && outcome.cause().kind() == Cause::NODE_SIGNALLED;
  Ending ending{.history = chronicle.history().entries(),
                .ledger = chronicle.ledger(),
                .may_go_on = chronicle.in_doubt() || (!has_verdict && was_admitted),
                .is_fresh = was_signalled && is_in_contact && !chronicle.in_doubt() &&
                            generation != nullptr &&
                            generation->number() == newest_ticket.generation()};
  if (outcome.has_cause()) {
    const Cause& cause = outcome.cause();
    ending.cause = cause;
    // With no verdict and no restart, nothing else would tell the user of a worker's failure.
    if (!has_verdict && generation != nullptr && chronicle.last_restart() < generation->number()) {
      const std::optional<Cause> untold = generation->KnownFailure();
      if (untold && untold->has_rank() && untold->summary() != cause.summary())
        effects.emplace_back(Say{DescribeCause(*untold)});
    }
    ending.message = DescribeEnding(*this, cause, config.epoch.has_value());
    effects.emplace_back(Say{ending.message, has_verdict ? Say::Scope::kJob : Say::Scope::kNode});
  } else {
    effects.emplace_back(Say{"the job succeeded", Say::Scope::kVerbose});
  }
  CloseLastGeneration(*this, ending);
  ending.timesheet = FinalTimesheet(*this, ending);
  if (std::string hosts = chronicle.DescribeHosts(); has_verdict && !hosts.empty())
    effects.emplace_back(Say{std::move(hosts), Say::Scope::kJob});
  if ((has_verdict || ending.is_fresh) && HasLostTime(*this, ending))
    effects.emplace_back(Say{DescribeGoodput(*ending.timesheet), Say::Scope::kJob});
  auto event =
      chronicle.EndEvent(ending, DescribeEnding(*this, outcome.cause(), /*with_time=*/false),
                         has_verdict, lost_coordinator);
  // A scheduler may signal the nodes one by one, so the coordinator can be gone before this node's
  // signal comes. A replacement might still carry the job on. A later line of the history could
  // correct the end, but nothing could take back an event, so only the history is told.
  const bool seems_last = was_signalled && !is_in_contact && chronicle.stands_in();
  for (HistoryEntry& entry : chronicle.LastEntries(ending, event.has_value() || seems_last))
    effects.emplace_back(std::move(entry));
  if (event) effects.emplace_back(*std::move(event));
  effects.emplace_back(std::move(ending));
  return effects;
}

}  // namespace ptlaunch::agent
