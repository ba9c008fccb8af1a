#include "launcher/flags/node_count.h"

#include <string>
#include <vector>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_split.h"
#include "lib/job/job.h"

namespace ptlaunch {

std::optional<NodeCount> ReadNodeCount(FlagReader& flags) {
  if (!flags.Has("nnodes")) return std::nullopt;
  const std::vector<std::string> bounds = absl::StrSplit(flags.Text("nnodes"), ':');
  int64_t min = 0;
  int64_t max = 0;
  if (bounds.size() > 2 || !ParseInteger(bounds.front(), min) ||
      !ParseInteger(bounds.back(), max) || min < 1 || min > max || max > kMaxNodes) {
    flags.Refuse("nnodes",
                 absl::StrCat("expected N or MIN:MAX, with 1 <= MIN <= MAX <= ", kMaxNodes));
    return std::nullopt;
  }
  return NodeCount{static_cast<int>(min), static_cast<int>(max), bounds.size() == 2};
}

}  // namespace ptlaunch
