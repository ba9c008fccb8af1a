#ifndef PTLAUNCH_LAUNCHER_JOB_CONFIG_SOURCE_TEXT_H_
#define PTLAUNCH_LAUNCHER_JOB_CONFIG_SOURCE_TEXT_H_

#include <expected>
#include <string>
#include <string_view>

namespace ptlaunch::config {

struct TextError {
  int line = 1;
  std::string text;
};

// Undoes what editors do to a file, and keeps every line in its place. The result is UTF-8 with \n,
// and has no byte order mark. If the file is JSON, its comments are blanked out.
std::expected<std::string, TextError> CleanSourceText(std::string_view content);

}  // namespace ptlaunch::config

#endif  // PTLAUNCH_LAUNCHER_JOB_CONFIG_SOURCE_TEXT_H_
