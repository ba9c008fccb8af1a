#include "agent/core/epilogue.h"

#include <optional>
#include <utility>

#include "absl/strings/str_cat.h"
#include "lib/failure/report.h"

namespace ptlaunch::agent {

using v1::Cause;

std::vector<Effect> Epilogue::Effects() const {
  std::vector<Effect> effects;
  const v1::Verdict& outcome = *departure.outcome();
  const bool has_verdict = departure.has_verdict();
  Ending ending{.history = chronicle.history().entries(),
                .ledger = chronicle.ledger(),
                .may_go_on = chronicle.in_doubt() || (!has_verdict && was_admitted)};
  if (outcome.has_cause()) {
    const Cause& cause = outcome.cause();
    ending.cause = cause;
    // With no verdict and no restart, nothing else would tell the user of a worker's failure.
    if (!has_verdict && generation != nullptr && chronicle.last_restart() < generation->number()) {
      const std::optional<Cause> untold = generation->KnownFailure();
      if (untold && untold->has_rank() && untold->summary() != cause.summary())
        effects.emplace_back(Say{DescribeCause(*untold)});
    }
    const auto& told = outcome.history();
    const bool counted = !told.empty() && told.rbegin()->cause().summary() == cause.summary();
    ending.message = !has_verdict && cause.kind() == Cause::NODE_EVICTED
                         ? absl::StrCat(hostname, " leaves the job: ", cause.summary())
                         : DescribeEnd(cause, counted ? *told.rbegin() : v1::Generation());
    effects.emplace_back(Say{ending.message, has_verdict ? Say::Scope::kJob : Say::Scope::kNode});
  } else {
    effects.emplace_back(Say{"the job succeeded", Say::Scope::kVerbose});
  }
  if (std::string hosts = chronicle.DescribeHosts(); has_verdict && !hosts.empty())
    effects.emplace_back(Say{std::move(hosts), Say::Scope::kJob});
  if (auto event = chronicle.EndEvent(ending, has_verdict, lost_coordinator))
    effects.emplace_back(*std::move(event));
  effects.emplace_back(std::move(ending));
  return effects;
}

}  // namespace ptlaunch::agent
