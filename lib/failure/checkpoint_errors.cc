#include "lib/failure/checkpoint_errors.h"

#include <algorithm>
#include <array>

#include "absl/strings/match.h"
#include "absl/strings/str_split.h"

namespace ptlaunch {

std::string_view JobWideCheckpointError(std::string_view output) {
  constexpr std::string_view kType = "Error: ";
  constexpr auto kPhrases = std::to_array<std::string_view>({
      "every rank must save the same steps",
      "no checkpoint can be restored",
      "a checkpoint call timed out",
      "a job that changes its size needs --checkpoint-dir",
      "did not reach the disk",
      "does not fit this script's state",
      "too old to keep checkpoints",
  });
  std::string_view found;
  for (const std::string_view line : absl::StrSplit(output, '\n')) {
    if (std::ranges::any_of(kPhrases,
                            [&](std::string_view phrase) { return line.contains(phrase); })) {
      found = line.contains(kType) ? line.substr(line.find(kType) + kType.size()) : line;
    } else if (absl::StrContainsIgnoreCase(line, "error")) {
      found = "";
    }
  }
  return found;
}

}  // namespace ptlaunch
