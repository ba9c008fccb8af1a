// Words, one on each line, as a command line. The same bytes are also a config file and a hostfile.
#include <cstdint>
#include <string_view>

#include "absl/strings/str_split.h"
#include "launcher/flags/command_line.h"
#include "launcher/job/config/load.h"
#include "launcher/job/describe_job.h"
#include "launcher/job/platform/hostfile.h"

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  using namespace ptlaunch;  // NOLINT(google-build-namespaces)
  const std::string_view text(reinterpret_cast<const char*>(data), size);
  config::Parse("f", text).IgnoreError();
  platform::ParseHostfile("f", text).IgnoreError();
  const std::vector<std::string> words = absl::StrSplit(text, '\n');
  if (const auto line = ParseCommandLine(words, {}); line.ok()) {
    FlagReader flags(line->flags);
    DescribeJob(flags, {}, line->program, {});
  }
  return 0;
}
