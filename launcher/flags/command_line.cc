// CLI11 holds the options, checks their values' presence and writes the help. The spellings that
// only Python's argparse knows (prefixes, underscores, a script that ends the flags) are rewritten
// for it first.
#include "launcher/flags/command_line.h"

#include <CLI/CLI.hpp>
#include <algorithm>
#include <memory>
#include <optional>
#include <string_view>

#include "absl/strings/ascii.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_replace.h"
#include "launcher/flags/commands.h"
#include "launcher/flags/other_launchers.h"

namespace ptlaunch {
namespace {

constexpr Flag kHelp{.name = "help", .letter = 'h'};

constexpr std::string_view kFooter = R"(
Every torchrun flag also reads its PET_ variable (PET_NNODES), and every other flag
its PTLAUNCH_ variable (PTLAUNCH_STORE). Flags end at SCRIPT.

Examples:
  Four workers on this machine:
    ptlaunch --nproc-per-node 4 train.py --epochs 3
  Two nodes; run it on each, with its own node rank:
    ptlaunch --nnodes 2 --node-rank 0 --master-addr gpu-01 --nproc-per-node 8 train.py
  The same command on every node, with up to 3 restarts:
    ptlaunch --nnodes 4 --rdzv-backend c10d --rdzv-endpoint gpu-01 --max-restarts 3 train.py
  Inside sbatch or salloc, on every node of the allocation:
    ptlaunch --tp 2 train.py
  Over ssh, with fast restarts and a watch for hangs:
    ptlaunch --hostfile hosts --max-restarts 3 --preload=auto --hang-timeout auto train.py
  See the groups of a layout before asking for the machines:
    ptlaunch plan --nnodes 4 --nproc-per-node 8 --tp 4 --pp 2
  Keep log files, and mark each console line with its host and rank:
    ptlaunch --log-dir logs --tee 3 --log-prefix '[${hostname} ${rank}] ' train.py

Exit code: 0, or the first failed worker's own code, or 128 + a signal; 2 bad flags or files,
74 node lost, 75 rendezvous timed out, 76 hang, 77 join refused, 126 or 127 cannot start.
)";

absl::StatusOr<const Flag*> FindLong(std::string_view typed) {
  const std::string name = absl::StrReplaceAll(typed, {{"_", "-"}});
  if (const Flag* flag = FindFlag(name)) return flag;
  if (!name.empty() && kHelp.name.starts_with(name)) return &kHelp;
  std::vector<std::string_view> names;
  std::vector<std::string_view> matches;
  for (const Flag& flag : AllFlags()) {
    names.push_back(flag.name);
    if (flag.from_torchrun() && flag.name.starts_with(name)) {
      matches.push_back(flag.name);
    }
  }
  const auto is_newer = [](std::string_view match) {
    return FindFlag(match)->origin == Flag::Origin::kNewerTorchrun;
  };
  if (!std::ranges::all_of(matches, is_newer)) std::erase_if(matches, is_newer);
  if (matches.size() == 1) return FindFlag(matches[0]);
  if (!matches.empty()) {
    return absl::InvalidArgumentError(
        absl::StrCat("--", typed, " could mean --", absl::StrJoin(matches, " or --")));
  }
  const std::string hint = DidYouMean(name, names, "--");
  return absl::NotFoundError(absl::StrCat(
      "unknown flag --", typed,
      hint.empty() ? "; the script's own flags go after its name, and --help lists ptlaunch's"
                   : hint));
}

absl::StatusOr<const Flag*> FindShort(std::string_view token) {
  if (token[1] == kHelp.letter) return &kHelp;
  const auto flag = std::ranges::find(AllFlags(), token[1], &Flag::letter);
  if (flag != AllFlags().end()) return &*flag;
  return absl::NotFoundError(absl::StrCat("unknown flag ", token, "; see --help"));
}

bool LooksLikeFlag(std::string_view token) {
  return token.size() > 1 && token[0] == '-' && !absl::ascii_isdigit(token[1]);
}

// Takes one flag from the front of `rest`, and appends it as "--full-name" and its value.
absl::Status RewriteFlag(std::span<const std::string>& rest, std::vector<std::string>& rewritten) {
  const std::string_view token = rest.front();
  rest = rest.subspan(1);
  const bool is_long = token.starts_with("--");
  const size_t name_end = is_long ? std::min(token.find('='), token.size()) : 2;
  const auto flag = is_long ? FindLong(token.substr(2, name_end - 2)) : FindShort(token);
  if (!flag.ok()) return flag.status();
  const std::string name = absl::StrCat("--", (*flag)->name);
  rewritten.push_back(name);

  const bool has_attached_value = name_end < token.size();
  if ((*flag)->value_is_optional() && !has_attached_value) {
    rewritten.emplace_back("true");
    return absl::OkStatus();
  }
  if ((*flag)->value_name.empty()) {
    if (!has_attached_value) return absl::OkStatus();
    return absl::InvalidArgumentError(absl::StrCat(token, ": ", name, " takes no value"));
  }
  if (has_attached_value) {
    rewritten.emplace_back(token.substr(name_end + (token[name_end] == '=' ? 1 : 0)));
  } else if (!rest.empty() && (!LooksLikeFlag(rest.front()) || rest.front().contains(' ') ||
                               (*flag)->value_name == "WORDS")) {
    rewritten.push_back(rest.front());
    rest = rest.subspan(1);
  } else {
    return absl::InvalidArgumentError(absl::StrCat(name, " needs a value: ", (*flag)->value_name));
  }
  return absl::OkStatus();
}

std::string Usage(const CommandInfo& chosen) {
  std::string usage =
      absl::StrCat("Usage: ptlaunch ", chosen.command == Command::kRun ? "[run]" : chosen.name,
                   " [flags] ", chosen.arguments);
  if (chosen.command != Command::kRun) return usage;
  absl::StrAppend(&usage,
                  "\n       ptlaunch [flags] deepspeed ARGUMENTS\n       ptlaunch [flags] "
                  "accelerate launch ARGUMENTS");
  absl::StrAppend(&usage, "\n\nOther commands, each with its own --help:");
  for (const CommandInfo& info : AllCommands().subspan(1)) {
    if (!info.summary.empty())
      absl::StrAppendFormat(&usage, "\n  %-13s%s", info.name, info.summary);
  }
  return usage + "\n  --version    Print the version";
}

void AddOptions(const CommandInfo& info, CLI::App& app) {
  app.set_help_flag("-h,--help", "Show this text")->group("");
  app.usage(Usage(info));
  app.get_formatter()->column_width(36);
  app.get_formatter()->right_column_width(62);
  for (const Flag& flag : AllFlags()) {
    const std::string names =
        absl::StrCat(flag.letter == 0 ? "" : std::string{'-', flag.letter, ','}, "--", flag.name);
    CLI::Option* option = flag.value_name.empty()
                              ? app.add_flag(names)
                              : app.add_option(names)->option_text(std::string(flag.value_name));
    option->description(std::string(flag.help))
        ->group(std::string(flag.Serves(info.command) ? flag.topic : ""))
        ->take_last();
  }
}

}  // namespace

std::vector<std::string> WithoutSeparator(std::span<const std::string> rest) {
  std::vector<std::string> program(rest.begin(), rest.end());
  const auto separator = std::ranges::find(program, "--");
  if (separator != program.end() && separator - program.begin() < 2) program.erase(separator);
  return program;
}

absl::StatusOr<CommandLine> ParseCommandLine(std::span<const std::string> arguments,
                                             const StringMap& environment, bool as_torchrun) {
  const std::string_view first =
      arguments.empty() || as_torchrun ? std::string_view() : arguments.front();
  if (first == "--version") return CommandLine{.help = absl::StrCat("ptlaunch ", Version(), "\n")};
  const auto named = std::ranges::find(AllCommands(), first, &CommandInfo::name);
  if (named != AllCommands().end()) arguments = arguments.subspan(1);
  const CommandInfo& info = named == AllCommands().end() ? AllCommands().front() : *named;
  const bool has_script = info.command == Command::kRun || info.command == Command::kPlan;

  CommandLine line{.command = info.command};
  std::vector<std::string> rewritten;
  const std::span<const std::string> all = arguments;
  while (!arguments.empty() && arguments.front() != "--") {
    if (LooksLikeFlag(arguments.front())) {
      const std::string_view token = arguments.front();
      const absl::Status status = RewriteFlag(arguments, rewritten);
      if (status.ok()) continue;
      const std::string hint = absl::IsNotFound(status) && info.command == Command::kRun
                                   ? OtherLauncherHint(token, all)
                                   : "";
      return absl::InvalidArgumentError(hint.empty() ? status.message() : hint);
    } else if (has_script) {
      break;
    } else {
      line.program.push_back(arguments.front());
      arguments = arguments.subspan(1);
    }
  }
  std::ranges::move(WithoutSeparator(arguments), std::back_inserter(line.program));

  CLI::App app(absl::StrCat(info.summary, "."), "ptlaunch");
  AddOptions(info, app);
  try {
    std::ranges::reverse(rewritten);  // CLI11 takes them from the back.
    app.parse(rewritten);
  } catch (const CLI::CallForHelp&) {
    return CommandLine{.help =
                           absl::StrCat(app.help(), info.command == Command::kRun ? kFooter : "")};
  } catch (const CLI::ParseError& error) {
    return absl::InvalidArgumentError(error.what());
  }

  for (const Flag& flag : AllFlags()) {
    const std::string name = absl::StrCat("--", flag.name);
    const std::vector<std::string>& given = app.get_option(name)->results();
    const auto variable = environment.find(flag.Variable());
    if (!flag.Serves(info.command)) {
      if (given.empty()) continue;
      const auto owner = std::ranges::find_if(
          AllCommands(), [&](const CommandInfo& other) { return flag.Serves(other.command); });
      return absl::InvalidArgumentError(
          absl::StrCat(name, " is for ptlaunch ", owner->name, ", not ", info.name));
    }
    if (given.size() > 1 && flag.name == "config") {
      return absl::InvalidArgumentError("--config is given twice, and ptlaunch reads one file");
    }
    if (!given.empty()) {
      // Lists that other launchers take by repeating the flag.
      const bool adds_up = flag.name == "export" || flag.name == "hosts";
      line.flags.emplace(flag.name,
                         FlagValue{adds_up ? absl::StrJoin(given, ",") : given.back(), name + " "});
    } else if (variable != environment.end() &&
               (flag.from_torchrun() || !variable->second.empty())) {
      line.flags.emplace(flag.name, FlagValue{variable->second, variable->first + "="});
    }
  }
  return line;
}

}  // namespace ptlaunch
