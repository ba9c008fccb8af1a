#include "launcher/job/describe_logging.h"

#include <set>
#include <string>
#include <string_view>
#include <vector>

#include "absl/strings/ascii.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_split.h"

namespace ptlaunch {
namespace {

bool ParseRank(std::string_view text, int& rank) {
  return absl::SimpleAtoi(text, &rank) && rank >= 0;
}
bool ParseStreams(std::string_view text, int& streams) {
  return ParseRank(text, streams) && streams <= 3;
}

StreamChoice ReadStreams(FlagReader& flags, std::string_view name) {
  const std::string text = flags.Text(name, "0");
  if (int streams = 0; ParseStreams(text, streams)) return {.every_rank = streams};
  StreamChoice choice;
  for (const std::string_view item : absl::StrSplit(text, ',')) {
    const std::vector<std::string_view> parts = absl::StrSplit(item, ':');
    int rank = 0;
    if (parts.size() != 2 || !ParseRank(parts[0], rank) ||
        !ParseStreams(parts[1], choice.by_rank[rank])) {
      flags.Refuse(name,
                   "expected 0 (none), 1 (stdout), 2 (stderr), 3 (both), or LOCAL_RANK:N pairs "
                   "such as 0:1,1:3");
    }
  }
  return choice;
}

std::set<int> ReadRanks(FlagReader& flags, std::string_view name) {
  std::set<int> ranks;
  const std::string text = flags.Text(name);
  for (const std::string_view item : absl::StrSplit(text, ',', absl::SkipWhitespace())) {
    int rank = 0;
    if (!ParseRank(item, rank)) flags.Refuse(name, "expected local ranks such as 0,1");
    ranks.insert(rank);
  }
  return ranks;
}

// Commas separate, and a doubled comma stands for itself.
std::vector<std::string> SplitFilters(std::string_view text) {
  if (text.empty()) return {};
  std::vector<std::string> filters(1);
  while (!text.empty()) {
    const bool doubled = text.starts_with(",,");
    if (text[0] == ',' && !doubled) {
      filters.emplace_back();
    } else {
      filters.back() += text[0];
    }
    text.remove_prefix(doubled ? 2 : 1);
  }
  return filters;
}

}  // namespace

Logging DescribeLogging(FlagReader& flags, const Machine& machine) {
  if (flags.Text("logs-specs", "default") != "default") {
    flags.Refuse("logs-specs",
                 "ptlaunch loads no Python plug-ins; use --log-dir, --redirects, --tee and "
                 "--log-prefix");
  }
  Logging logging{
      .redirects = ReadStreams(flags, "redirects"),
      .tee = ReadStreams(flags, "tee"),
      .console_ranks = ReadRanks(flags, "local-ranks-filter"),
      .stdout_filters = SplitFilters(flags.Text("duplicate-stdout-filters")),
      .stderr_filters = SplitFilters(flags.Text("duplicate-stderr-filters")),
      .always_prefix = flags.Has("log-prefix"),
      .error_file = machine.Variable("TORCHELASTIC_ERROR_FILE"),
      .report_file = flags.Text("report"),
      .history_file = flags.Text("history"),
      .termination_log = machine.termination_log,
      .is_merged = (machine.arrangement.remote || machine.arrangement.in_slurm_step) &&
                   machine.arrangement.is_host && !flags.Has("coordinator"),
  };
  logging.quiet = logging.is_merged && machine.arrangement.is_host == false;

  const std::string folder = flags.Text("log-dir");
  logging.temporary = folder.empty();
  if (folder != "/dev/null") logging.folder = folder.empty() ? machine.Variable("TMPDIR") : folder;

  std::string prefix = flags.Text("log-line-prefix-template");
  if (prefix.empty()) prefix = machine.Variable("TORCHELASTIC_LOG_LINE_PREFIX_TEMPLATE");
  if (prefix.empty()) prefix = "[${role_name}${local_rank}]:";
  logging.prefix_template = flags.Text("log-prefix", prefix);

  const std::string level = absl::AsciiStrToUpper(machine.Variable("LOGLEVEL"));
  logging.verbose =
      flags.Choice("event-log-handler", {"null", "console", "dynamic_rendezvous"}) == "console" ||
      level == "INFO" || level == "DEBUG";
  return logging;
}

}  // namespace ptlaunch
