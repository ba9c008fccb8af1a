#include "launcher/job/machine.h"

#include <unistd.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <cstring>
#include <filesystem>
#include <optional>

#include "absl/random/random.h"
#include "absl/strings/ascii.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_split.h"
#include "absl/strings/strip.h"
#include "agent/devices/cpu_count.h"
#include "agent/devices/nvml.h"
#include "lib/os/net.h"
#include "lib/os/signals.h"
#include "lib/os/spawn.h"
#include "lib/os/subprocess.h"
#include "lib/rpc/tls_check.h"

namespace ptlaunch {
namespace {

namespace fs = std::filesystem;

constexpr const char* kTerminationLog = "/dev/termination-log";

bool Exists(const fs::path& path) { return access(path.c_str(), F_OK) == 0; }

bool IsExecutable(const fs::path& path) {
  std::error_code ignored;
  return access(path.c_str(), X_OK) == 0 && !fs::is_directory(path, ignored);
}

std::string FindPython(const Machine& machine) {
  if (std::string chosen = machine.Variable("PYTHON_EXEC"); !chosen.empty()) return chosen;
  const fs::path prefix = fs::path(OwnPath()).parent_path().parent_path();
  if ((Exists(prefix / "pyvenv.cfg") || Exists(prefix / "conda-meta")) &&
      IsExecutable(prefix / "bin/python")) {
    return prefix / "bin/python";
  }
  if (auto python = FindOnPath(machine, "python")) return *python;
  return FindOnPath(machine, "python3").value_or("python");
}

// Importing torch takes seconds, so this is the last resort.
absl::StatusOr<int> AskTorch(const std::string& python, const std::string& backend) {
  const auto output = RunForOutput({python, "-c",
                                    "import sys, torch; print(getattr(torch, sys.argv[1], None) "
                                    "and getattr(torch, sys.argv[1]).device_count() or 0)",
                                    backend},
                                   absl::Seconds(120));
  if (!output.ok())
    return absl::UnavailableError(absl::StrCat(python, " ", output.status().message()));
  const std::string_view lines = absl::StripAsciiWhitespace(*output);
  int count = 0;
  if (absl::SimpleAtoi(lines.substr(lines.rfind('\n') + 1), &count) && count <= kMaxNproc)
    return count;
  return absl::UnavailableError(absl::StrCat(python, " gave no device count"));
}

// The torch module that counts what `kind` asks for, unless NVML does.
std::optional<std::string> TorchBackend(const std::string& kind, const Machine& machine) {
  constexpr auto kBackends =
      std::to_array<std::string_view>({"xpu", "npu", "hpu", "mlu", "musa", "mtia"});
  if (std::ranges::contains(kBackends, kind)) return kind;
  if ((kind != "auto" && kind != "gpu") || !machine.gpus.ok() || !machine.gpus->empty())
    return std::nullopt;
  if (Exists("/dev/kfd")) return "cuda";  // AMD's, through ROCm.
  if (kind == "auto" && Exists("/dev/davinci_manager")) return "npu";
  if (kind == "auto" && (Exists("/dev/dri") || Exists("/dev/accel"))) return "accelerator";
  return std::nullopt;
}

std::string TakeToken(FlagReader& flags, Machine& machine, std::string_view flag,
                      const char* variable) {
  std::string token = machine.Variable(variable);
  machine.environment.erase(variable);
  if (flags.Has(flag)) {
    const auto content = ReadFile(flags.Text(flag), 4 * kMaxTokenSize);
    if (!content.ok()) flags.Refuse(flag, content.status().message());
    token = absl::StripPrefix(content.value_or(""), "\xef\xbb\xbf");
  }
  absl::StripAsciiWhitespace(&token);
  if (flags.Has(flag) && token.empty()) flags.Refuse(flag, "the file is empty");
  if (token.size() > kMaxTokenSize)
    flags.Fail(absl::StrCat("a token is at most ", kMaxTokenSize, " bytes"));
  return token;
}

std::string RandomUuid() {
  absl::BitGen random;
  const auto bits = [&](int count) { return absl::Uniform<uint64_t>(random) >> (64 - count); };
  return absl::StrFormat("%08x-%04x-4%03x-%04x-%012x", bits(32), bits(16), bits(12),
                         0x8000 | bits(14), bits(48));
}

}  // namespace

std::optional<std::string> FindOnPath(const Machine& machine, const std::string& name) {
  const std::string folders = machine.Variable("PATH", "/usr/local/bin:/usr/bin:/bin");
  for (const std::string_view folder : absl::StrSplit(folders, ':')) {
    fs::path path = fs::path(folder.empty() ? "." : folder) / name;
    if (IsExecutable(path)) return path;
  }
  return std::nullopt;
}

bool IsScript(const std::string& path) {
  std::error_code ignored;
  return fs::is_regular_file(path, ignored) || fs::exists(path + "/__main__.py", ignored);
}

std::string OwnPath() {
  std::error_code ignored;
  return fs::read_symlink("/proc/self/exe", ignored);
}

Machine InspectMachine() {
  Machine machine{
      .hostname = Hostname(),

      .stdin_is_terminal = isatty(STDIN_FILENO) == 1,
      .under_nohup = IsIgnored(SIGHUP),
      .fresh_uuid = RandomUuid(),
      .support_folder = fs::path(OwnPath()).parent_path().parent_path() / "lib/ptlaunch",
      .termination_log = access(kTerminationLog, W_OK) == 0 ? kTerminationLog : "",
  };
  for (char** entry = environ; *entry != nullptr; ++entry) {
    const std::pair<std::string, std::string> variable =
        absl::StrSplit(*entry, absl::MaxSplits('=', 1));
    if (!variable.first.empty()) machine.environment.insert(variable);
  }
  machine.python = FindPython(machine);
  return machine;
}

void InspectSlurm(Machine& machine) {
  machine.slurm_task = InspectSlurmTask(machine.environment);
  machine.has_srun = machine.environment.contains("SLURM_JOB_ID") && FindOnPath(machine, "srun");
}

void InspectCredentials(FlagReader& flags, Machine& machine) {
  Tokens& tokens = machine.credentials.tokens;
  tokens.job = TakeToken(flags, machine, "token-file", "PTLAUNCH_TOKEN");
  tokens.coordinator =
      TakeToken(flags, machine, "coordinator-token-file", "PTLAUNCH_COORDINATOR_TOKEN");
  if (tokens.coordinator.empty()) tokens.coordinator = tokens.job;

  if (!flags.Has("tls-cert") && !flags.Has("tls-key") && !flags.Has("tls-ca")) return;
  const auto path = [&](std::string_view flag) -> std::string {
    if (flags.Text(flag).empty()) flags.Fail("TLS needs all of --tls-cert, --tls-key and --tls-ca");
    std::error_code ignored;
    return fs::absolute(flags.Text(flag), ignored);
  };
  machine.credentials.tls = {path("tls-cert"), path("tls-key"), path("tls-ca")};
  if (const absl::Status status = rpc::CheckTlsFiles(machine.credentials.tls); !status.ok())
    flags.Fail(status.message());
}

void InspectDevices(const FlagReader& flags, Machine& machine) {
  const std::string kind = absl::AsciiStrToLower(flags.Text("nproc-per-node"));
  // Without persistence mode a healthy driver can take many seconds. A job that only gets warnings
  // from the answer does without it if the driver is slow.
  const bool needed = kind == "auto" || kind == "gpu" || flags.Has("numa-binding") ||
                      (kind.empty() && machine.arrangement.fill_gpus);
  // NVLink can span hosts only where this folder exists, and its domains then order the nodes.
  const bool helps =
      flags.Has("virtual-local-rank") || access("/dev/nvidia-caps-imex-channels", F_OK) == 0;
  machine.gpus = devices::DiscoverGpus(needed  ? absl::Seconds(60)
                                       : helps ? absl::Seconds(10)
                                               : absl::Milliseconds(250));
  if (!needed && !helps && absl::IsDeadlineExceeded(machine.gpus.status()))
    machine.gpus = std::vector<devices::Gpu>();
  if (kind == "auto" || kind == "cpu") machine.cpu_count = devices::UsableCpuCount();
  if (flags.Has("numa-binding") || machine.dialect.cores)
    machine.cpus = devices::DiscoverCpus(AllowedCpus());
  if (const auto backend = TorchBackend(kind, machine))
    machine.torch_device_count = AskTorch(machine.python, *backend);
}

void InspectNamedHost(const std::string& host, Machine& machine) {
  const auto first_own = [&host] {
    const auto addresses = Resolve(host).value_or(std::vector<std::string>());
    const auto own = std::ranges::find_if(addresses, IsOwnAddress);
    return own == addresses.end() ? "" : *own;
  };
  const std::string address = host == "localhost" ? std::string(kLoopbackAddress)
                              : ParseAddress(host)
                                  ? first_own()
                                  : CallInChild(first_own, absl::Seconds(3)).value_or("");
  if (!address.empty() && address != "0.0.0.0" && address != "::") machine.named_address = address;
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
  if (std::error_code ignored;
      fs::is_directory(program.script, ignored) && !Exists(program.script + "/__main__.py")) {
    return absl::InvalidArgumentError(
        absl::StrCat("the script ", program.script, " is a folder with no __main__.py"));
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
