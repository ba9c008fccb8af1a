#include "agent/logs/torch_lines.h"

#include <algorithm>
#include <array>
#include <cstring>

#include "absl/strings/ascii.h"
#include "absl/strings/str_split.h"
#include "absl/strings/strip.h"

namespace ptlaunch::agent {
namespace {

// All output passes through here, and memmem() is several times as fast as string_view::find().
bool Holds(std::string_view text, std::string_view part) {
  return memmem(text.data(), text.size(), part.data(), part.size()) != nullptr;
}

// PyTorch puts "[rank3]:" before the lines of its logs and its tracebacks.
std::string_view WithoutRank(std::string_view line) {
  if (const size_t end = line.find("]:"); line.starts_with("[rank") && end != line.npos)
    line.remove_prefix(end + 2);
  return absl::StripAsciiWhitespace(line);
}

bool IsNumbered(std::string_view line, std::string_view prefix) {
  return absl::ConsumePrefix(&line, prefix) && !line.empty() && absl::ascii_isdigit(line[0]);
}

// As in "frame #3: c10d::ProcessGroupNCCL::Watchdog::run() + 0x1f (0x7f3c in libtorch_cuda.so)".
bool IsCppFrame(std::string_view line) {
  line = WithoutRank(line);
  return IsNumbered(line, "frame #") && line.contains(" + 0x");
}

// As in "[E1229 04:29:10.171787252 ProcessGroupNCCL.cpp:689] [Rank 0] Watchdog caught ...".
bool IsWatchdogLog(std::string_view line) {
  constexpr auto kSources = std::to_array<std::string_view>(
      {" ProcessGroupNCCL.cpp:", " WorkNCCL.cpp:", " FlightRecorder", " TCPStore.cpp:"});
  line = WithoutRank(line);
  const std::string_view head = line.substr(0, line.find(']'));
  return line.starts_with('[') &&
         std::ranges::any_of(kSources, [head](auto source) { return head.contains(source); });
}

}  // namespace

bool IsWatchdogOutput(std::string_view text) {
  bool found = false;
  for (const std::string_view line : absl::StrSplit(text, '\n')) {
    if (IsWatchdogLog(line) || IsCppFrame(line)) {
      found = true;
      continue;
    }
    // A log entry is written at once, and can go on for several lines.
    const bool continues = line.empty() || line.starts_with("Exception raised from ") ||
                           (found && IsNumbered(line, "#"));
    if (!continues) return false;
  }
  return found;
}

bool ReportsNcclTimeout(std::string_view text) {
  return Holds(text, "] Watchdog caught collective operation timeout") ||
         Holds(text, "] Operation timed out after");
}

void DropCppFrames(std::string& text) {
  if (!Holds(text, "frame #")) return;
  std::string kept;
  for (std::string_view rest = text; !rest.empty();) {
    const std::string_view line = rest.substr(0, std::min(rest.find('\n'), rest.size() - 1) + 1);
    rest.remove_prefix(line.size());
    // The end of an unfinished line is still to come.
    if (!line.ends_with('\n') || !IsCppFrame(line)) kept += line;
  }
  text = std::move(kept);
}

}  // namespace ptlaunch::agent
