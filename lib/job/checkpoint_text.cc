#include "lib/job/checkpoint_text.h"

#include "absl/strings/str_cat.h"
#include "lib/job/checkpoint_order.h"
#include "lib/text/text.h"

namespace ptlaunch {

std::string DescribeRanks(int64_t first_rank, int64_t count) {
  return count == 1 ? absl::StrCat("rank ", first_rank)
                    : absl::StrCat("ranks ", first_rank, "-", first_rank + count - 1);
}

std::string_view SourceOf(const v1::Restore& restore) {
  if (IsOnDisk(restore.checkpoint())) return "disk";
  return restore.fetchers() > 0 ? "peer" : "memory";
}

std::string DescribeRestore(const v1::Restore& restore) {
  const std::string text = absl::StrCat("restored step ", restore.checkpoint().step(), " from ");
  if (restore.fetchers() <= 0) return absl::StrCat(text, SourceOf(restore));
  return absl::StrCat(
      text, "memory; ", restore.first_fetcher(),
      restore.fetchers() > 1 ? " and " + Count(restore.fetchers() - 1, "other node") : "",
      " used the copy on a peer");
}

std::string DescribeUnequalSteps(int rank, int64_t step, int other_rank, int64_t other_step) {
  return absl::StrCat("ranks save different steps: rank ", rank, " saved step ", step,
                      " where rank ", other_rank, " saved step ", other_step,
                      "; every rank must save the same steps");
}

}  // namespace ptlaunch
