#include "agent/core/import_hints.h"

#include <cmath>
#include <ranges>
#include <string>
#include <vector>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"
#include "lib/job/numbers.h"
#include "lib/job/timesheet.h"
#include "lib/text/text.h"

namespace ptlaunch::agent {
namespace {

constexpr absl::Duration kSlowStart = absl::Seconds(2);
constexpr double kSlowImportSeconds = 1;
constexpr int kMostPackages = 4;
constexpr size_t kLongestObstacle = 300;

bool IsRestart(const StepTally& steps) { return steps.ticket().generation() > 1; }

}  // namespace

std::optional<Say> ImportHints::AfterSteps(const StepTally& steps) {
  if (has_hinted_ || !could_preload_ || !IsRestart(steps)) return std::nullopt;
  const std::optional<absl::Duration> start = steps.TimeToFirstStep();
  if (!start || *start < kSlowStart) return std::nullopt;
  has_hinted_ = true;
  return Say{absl::StrCat("the workers took ", DescribeMillis(absl::ToInt64Milliseconds(*start)),
                          " from this restart to their first step; with --preload=auto, a restart "
                          "skips Python's imports"),
             Say::Scope::kJob};
}

std::optional<Say> ImportHints::AfterImports(const StepTally& steps, const v1::Imports& imports) {
  if (has_hinted_ || !IsRestart(steps)) return std::nullopt;
  double seconds = 0;
  std::vector<std::string> named;
  for (const v1::Number& package : imports.packages() | std::views::take(kMostPackages)) {
    seconds += package.value();
    named.push_back(absl::StrFormat("%s (%.1f s)", package.name().substr(0, kLongestNumberName),
                                    package.value()));
  }
  if (!std::isfinite(seconds) || seconds < kSlowImportSeconds) return std::nullopt;
  has_hinted_ = true;
  const std::string obstacle = imports.obstacle().substr(0, kLongestObstacle);
  const std::string remedy = !learns_ ? "; try --preload=auto"
                             : obstacle.empty()
                                 ? ""
                                 : "; --preload=auto stops learning where " + obstacle;
  return Say{Printable(absl::StrCat("after this restart, each worker still imported ",
                                    absl::StrJoin(named, ", "), remedy)),
             Say::Scope::kJob};
}

}  // namespace ptlaunch::agent
