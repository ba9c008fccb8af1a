#include "launcher/commands/report/command.h"

#include <unistd.h>

#include <filesystem>
#include <utility>

#include "absl/strings/str_cat.h"
#include "launcher/commands/report/json.h"
#include "launcher/commands/report/page.h"
#include "launcher/commands/report/read.h"
#include "launcher/commands/report/sections.h"
#include "lib/os/fd.h"

namespace ptlaunch::report {

absl::Status RunCommand(FlagReader& flags, std::span<const std::string> arguments) {
  constexpr size_t kLargestFile = size_t{1} << 30;
  if (arguments.size() != 1)
    return absl::InvalidArgumentError("report takes one file, which --report or --history wrote");
  const std::string& path = arguments.front();
  const std::string page = flags.Text("html");
  if (std::error_code ignored; std::filesystem::equivalent(path, page, ignored))
    return absl::InvalidArgumentError(
        absl::StrCat("--html ", page, ": that would overwrite the input"));
  const auto text = ReadFile(path, kLargestFile);
  if (!text.ok()) return text.status();
  auto story = ReadStory(*text);
  if (!story.ok())
    return absl::InvalidArgumentError(absl::StrCat(path, ": ", story.status().message()));
  const Analysis analysis = Analyse(*std::move(story));
  if (flags.Has("html")) {
    if (absl::Status status = WriteFile(page, RenderPage(analysis)); !status.ok()) return status;
  }
  return WriteAll(STDOUT_FILENO,
                  flags.Switch("json") ? RenderJson(analysis) : RenderText(analysis));
}

}  // namespace ptlaunch::report
