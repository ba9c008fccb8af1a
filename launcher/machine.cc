#include "launcher/machine.h"

#include <sched.h>
#include <unistd.h>

#include <cerrno>
#include <cstring>
#include <filesystem>
#include <optional>

#include "absl/random/random.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_split.h"
#include "lib/os/net.h"
#include "lib/os/signals.h"

namespace ptlaunch {
namespace {

namespace fs = std::filesystem;

bool Exists(const fs::path& path) { return access(path.c_str(), F_OK) == 0; }

bool IsExecutable(const fs::path& path) {
  std::error_code ignored;
  return access(path.c_str(), X_OK) == 0 && !fs::is_directory(path, ignored);
}

std::optional<std::string> FindOnPath(const Machine& machine, const std::string& name) {
  const std::string folders = machine.Variable("PATH", "/usr/local/bin:/usr/bin:/bin");
  for (const std::string_view folder : absl::StrSplit(folders, ':')) {
    const fs::path path = fs::path(folder.empty() ? "." : folder) / name;
    if (IsExecutable(path)) return path;
  }
  return std::nullopt;
}

std::string FindPython(const Machine& machine) {
  if (std::string chosen = machine.Variable("PYTHON_EXEC"); !chosen.empty()) return chosen;
  std::error_code ignored;
  const fs::path prefix = fs::read_symlink("/proc/self/exe", ignored).parent_path().parent_path();
  if ((Exists(prefix / "pyvenv.cfg") || Exists(prefix / "conda-meta")) &&
      IsExecutable(prefix / "bin/python")) {
    return prefix / "bin/python";
  }
  if (auto python = FindOnPath(machine, "python")) return *python;
  return FindOnPath(machine, "python3").value_or("python");
}

int CpuCount() {
  cpu_set_t allowed;
  if (sched_getaffinity(0, sizeof(allowed), &allowed) == 0) return CPU_COUNT(&allowed);
  return static_cast<int>(sysconf(_SC_NPROCESSORS_ONLN));
}

std::string RandomUuid() {
  absl::BitGen random;
  const auto bits = [&](int count) { return absl::Uniform<uint64_t>(random) >> (64 - count); };
  return absl::StrFormat("%08x-%04x-4%03x-%04x-%012x", bits(32), bits(16), bits(12),
                         0x8000 | bits(14), bits(48));
}

}  // namespace

Machine InspectMachine() {
  Machine machine{
      .hostname = Hostname(),
      .cpu_count = CpuCount(),
      .stdin_is_terminal = isatty(STDIN_FILENO) == 1,
      .under_nohup = IsIgnored(SIGHUP),
      .fresh_uuid = RandomUuid(),
  };
  for (char** entry = environ; *entry != nullptr; ++entry) {
    const std::pair<std::string, std::string> variable =
        absl::StrSplit(*entry, absl::MaxSplits('=', 1));
    if (!variable.first.empty()) machine.environment.insert(variable);
  }
  machine.python = FindPython(machine);
  return machine;
}

absl::Status LocateProgram(const Machine& machine, Program& program) {
  // A name with $local_rank in it differs by worker, and is left for Python to look for.
  if (!program.script.empty() && !program.script.contains('$') &&
      access(program.script.c_str(), R_OK) != 0) {
    const std::string reason = std::strerror(errno);
    return absl::InvalidArgumentError(absl::StrCat(
        "cannot open the script ", program.script, ": ", reason,
        FindOnPath(machine, program.script) ? "; to run the program of that name, add --no-python"
                                            : ""));
  }
  const std::string& name = program.arguments.front();
  program.path = name.contains('/') ? name : FindOnPath(machine, name).value_or("");
  if (!Exists(program.path)) {
    std::string hint;
    if (name == machine.python) hint = "; set PYTHON_EXEC to the Python that has PyTorch";
    if (program.path.empty() && Exists(name)) hint = absl::StrCat("; did you mean ./", name, "?");
    return absl::NotFoundError(
        absl::StrCat("cannot start ", name,
                     name.contains('/') ? ": no such file" : ": not found on PATH", hint));
  }
  if (!IsExecutable(program.path)) {
    return absl::PermissionDeniedError(
        absl::StrCat("cannot start ", name, ": it is not executable"));
  }
  return absl::OkStatus();
}

}  // namespace ptlaunch
