#include "launcher/flags/commands.h"

#include <array>

#include "absl/strings/ascii.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_replace.h"

namespace ptlaunch {
namespace {

using enum Command;

constexpr auto kCommands = std::to_array<CommandInfo>({
    {kRun, "run", "SCRIPT [arguments]",
     "Run a job, in place of torchrun. The word run may be left out"},
    {kPlan, "plan", "", "Show the ranks and groups, and start nothing"},
    {kCheck, "check", "", "Test the devices, the network and every group"},
    {kStatus, "status", "[HOST:PORT|SLURM_JOB_ID]",
     "Show live jobs; with no address, yours on this machine"},
    {kStacks, "stacks", "[HOST:PORT|SLURM_JOB_ID]", "Show where every rank's Python is"},
    {kDrain, "drain", "[HOST:PORT|SLURM_JOB_ID] NODE", "Take a host or a node rank out of a job"},
    {kStop, "stop", "[HOST:PORT|SLURM_JOB_ID]", "Stop a job on all its nodes"},
    {kReport, "report", "FILE",
     "Explain a --report or --history file: events, hosts and lost time"},
    {kCoordinator, "coordinator", "", "Serve many jobs, from outside their nodes"},
    {kCompletion, "completion", "bash|zsh|tcsh", "Print a shell completion script"},
    {kAlias, "alias", "FOLDER", "Put a link named torchrun in a folder"},
    {kRemote, "--remote", "", ""},
});

constexpr std::string_view kVersion =
#include "launcher/flags/version.inc"
    ;

std::string FlagsOf(Command command) {
  std::string words = "--help";
  for (const Flag& flag : AllFlags()) {
    if (flag.Serves(command)) absl::StrAppend(&words, " --", flag.name);
  }
  return words;
}

}  // namespace

std::span<const CommandInfo> AllCommands() { return kCommands; }

std::string_view Version() { return kVersion; }

std::string CompletionScript(std::string_view shell, std::string_view program) {
  if (shell == "tcsh") return absl::StrCat("complete ", program, " 'C/-/(", FlagsOf(kRun), ")/'\n");
  if (shell != "bash" && shell != "zsh") return "";
  std::string names = " deepspeed accelerate";
  std::string script =
      "_ptlaunch() {\n  local word=${COMP_WORDS[COMP_CWORD]} words\n  case ${COMP_WORDS[1]} in\n";
  for (const CommandInfo& info : kCommands) {
    if (info.summary.empty()) continue;
    absl::StrAppend(&names, " ", info.name);
    absl::StrAppend(&script, "    ", info.name, ") words='", FlagsOf(info.command), "' ;;\n");
  }
  absl::StrAppend(&script, "    *) words='--version ", FlagsOf(kRun),
                  "' ;;\n  esac\n  [[ $word == -* ]] || words=\n",
                  "  case ${COMP_WORDS[COMP_CWORD - 1]} in\n");
  for (const Flag& flag : AllFlags()) {
    if (!flag.value_name.contains('|') || absl::AsciiStrToLower(flag.value_name) != flag.value_name)
      continue;
    absl::StrAppend(&script, "    --", flag.name, ") words='",
                    absl::StrReplaceAll(flag.value_name, {{"|", " "}}), "' ;;\n");
  }
  absl::StrAppend(
      &script, "  esac\n  COMPREPLY=($(compgen -W \"$words\" -- \"$word\"))\n",
      "  if ((COMP_CWORD == 1)) && [[ $word != -* ]]; then\n    COMPREPLY=($(compgen -f -W '",
      names.substr(1), "' -- \"$word\"))\n  fi\n}\n",
      "complete -o default -o filenames -F _ptlaunch ", program, "\n");
  return shell == "zsh" ? "autoload -U +X bashcompinit && bashcompinit\n" + script : script;
}

}  // namespace ptlaunch
