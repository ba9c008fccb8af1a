#include "launcher/dialects/adopt.h"

#include <span>
#include <utility>

#include "absl/strings/str_cat.h"
#include "launcher/dialects/accelerate.h"
#include "launcher/dialects/deepspeed.h"

namespace ptlaunch::dialects {
namespace {

// An operator or a batch script may have set these for torchrun.
bool IsShapeForTorchrun(std::string_view flag) {
  return flag == "nnodes" || flag == "nproc-per-node" || flag == "node-rank" ||
         flag == "standalone" || flag.starts_with("master-") || flag == "rdzv-backend" ||
         flag == "rdzv-endpoint";
}

}  // namespace

bool NamesOtherLauncher(const CommandLine& line) {
  if (line.program.empty() || line.command == Command::kCheck) return false;
  const std::string& name = line.program.front();
  if (name != "deepspeed" && name != "accelerate") return false;
  FlagReader flags(line.flags);
  return !flags.Switch("module") && !flags.Switch("no-python") && !flags.Switch("run-path") &&
         !IsScript(name);
}

absl::StatusOr<Translation> Adopt(CommandLine& line, Machine& machine) {
  const std::span<const std::string> words = std::span(line.program).subspan(1);
  auto translation = line.program.front() == "deepspeed" ? TranslateDeepSpeed(words, machine)
                                                         : TranslateAccelerate(words, machine);
  if (!translation.ok() || !translation->help.empty()) return translation;
  auto own = ParseCommandLine(translation->own_words, {}, /*as_torchrun=*/true);
  if (!own.ok()) return own.status();

  FlagValues flags = std::move(own->flags);
  for (const auto& entry : line.flags) {
    if (entry.second.source.starts_with("--")) flags.insert(entry);
  }
  for (const char* flag : {"hosts", "hostfile"}) {
    if (!flags.contains(flag)) continue;
    return absl::InvalidArgumentError(
        absl::StrCat("ptlaunch's --", flag, " cannot go with ", line.program.front(),
                     ", which has its own list of hosts: put ",
                     line.program.front() == "deepspeed"
                         ? "--hostfile FILE after the word deepspeed"
                         : "--num_machines or --deepspeed_hostfile after the word launch"));
  }
  flags.merge(translation->flags);
  if (translation->dialect.convention != Convention::kTorchrun)
    std::erase_if(line.flags, [](const auto& entry) { return IsShapeForTorchrun(entry.first); });
  flags.merge(line.flags);
  line.flags = std::move(flags);
  line.program = translation->program;
  for (const auto& [name, value] : translation->variables) machine.environment[name] = value;
  machine.dialect = translation->dialect;
  return translation;
}

}  // namespace ptlaunch::dialects
