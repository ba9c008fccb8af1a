// What describing a job needs to know about this machine, gathered so that describing stays pure.
#ifndef PTLAUNCH_LAUNCHER_JOB_MACHINE_H_
#define PTLAUNCH_LAUNCHER_JOB_MACHINE_H_

#include <optional>
#include <string>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "agent/devices/binding.h"
#include "agent/devices/gpu.h"
#include "launcher/flags/flags.h"
#include "launcher/job/slurm_task.h"
#include "lib/job/job.h"
#include "lib/text/text.h"

namespace ptlaunch {

// What a scheduler, or the launcher that started this one, settles beyond the flags.
struct Arrangement {
  std::optional<bool> is_host;
  int port_choices = 1;
  // With no --nproc-per-node, there is one worker for each GPU.
  bool fill_gpus = false;
  // Set where each task of a SLURM step is one worker: the task's place on its host.
  std::optional<int> task_index;
  bool in_slurm_step = false;
  // The launcher that started this node, through ssh or srun, started other nodes too.
  bool among_others = false;
  // Standard input and the console belong to the launcher that started this one.
  bool remote = false;
  // See Rendezvous and Job.
  int total_nodes = 0;
  bool outlives_srun = false;
};

// What the launcher whose line the user typed does in another way than torchrun.
struct Dialect {
  Convention convention = Convention::kTorchrun;
  // The workers share out these cores, as in "0-7,16". An empty list stands for every core.
  std::optional<std::string> cores;
  // The rest is for a launch over ssh. Each host's shell first reads `login_script`.
  std::string login_script;
  StringMap exported;
};

struct Machine {
  StringMap environment;
  std::string hostname;
  // The Python that workers run under: a path, or a name to look up.
  std::string python = "python";
  int cpu_count = 1;
  absl::StatusOr<std::vector<devices::Gpu>> gpus = std::vector<devices::Gpu>();
  // Only if the workers are bound to CPUs.
  absl::StatusOr<std::vector<devices::Cpu>> cpus = std::vector<devices::Cpu>();
  // Only where --nproc-per-node asks for accelerators that NVML does not know.
  std::optional<absl::StatusOr<int>> torch_device_count;
  // For a one-node job, the address of the host that its flags name, if that is this machine.
  std::optional<std::string> named_address;
  SlurmTask slurm_task;
  bool has_srun = false;
  bool stdin_is_terminal = false;
  bool under_nohup = false;
  // For a job that is given no id.
  std::string fresh_uuid;
  // lib/ptlaunch of this installation.
  std::string support_folder;
  std::string termination_log;
  Credentials credentials;
  Arrangement arrangement;
  Dialect dialect;

  std::string Variable(std::string_view name, std::string_view fallback = "") const {
    const auto entry = environment.find(name);
    return entry == environment.end() ? std::string(fallback) : entry->second;
  }
};

Machine InspectMachine();

// Sets machine.slurm_task and machine.has_srun. In a one-node batch job, this may run scontrol.
void InspectSlurm(Machine& machine);

// Reads the tokens, which it takes out of the environment, and checks the TLS files.
void InspectCredentials(FlagReader& flags, Machine& machine);

// Whether Python would run `path`: a file, or a folder that has a __main__.py. A script takes
// precedence over a command of the same name, because an earlier release ran that script.
bool IsScript(const std::string& path);

std::string OwnPath();
std::optional<std::string> FindOnPath(const Machine& machine, const std::string& name);

// Adds the devices, as far as the flags need them.
void InspectDevices(const FlagReader& flags, Machine& machine);

// Sets machine.named_address. Waits a few seconds at most for DNS.
void InspectNamedHost(const std::string& host, Machine& machine);

// Sets program.path. Fails with NotFound or PermissionDenied if the program cannot be started, and
// with InvalidArgument if its script is missing.
absl::Status LocateProgram(const Machine& machine, Program& program);

}  // namespace ptlaunch

#endif  // PTLAUNCH_LAUNCHER_JOB_MACHINE_H_
