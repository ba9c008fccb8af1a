#include "launcher/commands/report/command.h"

#include <unistd.h>

#include <filesystem>
#include <fstream>
#include <utility>

#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "launcher/commands/report/json.h"
#include "launcher/commands/report/page.h"
#include "launcher/commands/report/read.h"
#include "launcher/commands/report/sections.h"
#include "lib/os/fd.h"

namespace ptlaunch::report {
namespace {

constexpr size_t kLargestFile = size_t{1} << 30;

// `--html *.jsonl` would otherwise replace a history with the page.
bool HoldsOtherData(const std::string& path) {
  if (std::error_code ignored; !std::filesystem::is_regular_file(path, ignored)) return false;
  constexpr std::string_view kOpening = "<!doctype html";
  std::string head(kOpening.size(), '\0');
  std::ifstream file(path);
  head.resize(file.read(head.data(), std::ssize(head)).gcount());
  return !absl::StartsWithIgnoreCase(kOpening, head);
}

}  // namespace

bool CanExplain(const std::string& path) {
  const auto text = ReadPlainFile(path, kLargestFile);
  return text.ok() && ReadStory(*text).ok();
}

absl::Status RunCommand(FlagReader& flags, std::span<const std::string> arguments) {
  if (arguments.size() != 1)
    return absl::InvalidArgumentError("report takes one file, which --report or --history wrote");
  const std::string& path = arguments.front();
  const std::string page = flags.Text("html");
  if (HoldsOtherData(page)) {
    return absl::InvalidArgumentError(absl::StrCat(
        "--html ", page, ": the file exists and is not a web page; choose another name"));
  }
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
