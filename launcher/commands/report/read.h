#ifndef PTLAUNCH_LAUNCHER_COMMANDS_REPORT_READ_H_
#define PTLAUNCH_LAUNCHER_COMMANDS_REPORT_READ_H_

#include <string_view>

#include "absl/status/statusor.h"
#include "launcher/commands/report/story.h"

namespace ptlaunch::report {

// `text` is a report or a history, of this release or an earlier one. A key that is missing, or has
// a value of the wrong type, counts as unknown.
absl::StatusOr<Story> ReadStory(std::string_view text);

}  // namespace ptlaunch::report

#endif  // PTLAUNCH_LAUNCHER_COMMANDS_REPORT_READ_H_
