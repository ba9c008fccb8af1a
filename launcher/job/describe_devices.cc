#include "launcher/job/describe_devices.h"

#include <algorithm>
#include <optional>
#include <ranges>
#include <set>
#include <span>
#include <string>
#include <vector>

#include "absl/strings/ascii.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_split.h"
#include "agent/devices/binding.h"
#include "agent/devices/gpu.h"

namespace ptlaunch {
namespace {

using devices::Device;

constexpr std::string_view kVisible = "CUDA_VISIBLE_DEVICES";

devices::Visible FindVisible(const Machine& machine) {
  if (!machine.gpus.ok() || machine.gpus->empty()) return {};
  return devices::VisibleDevices(*machine.gpus, machine.environment.contains(kVisible)
                                                    ? std::optional(machine.Variable(kVisible))
                                                    : std::nullopt);
}

// Fails if NVML cannot read the GPU of one of the first `used` devices.
absl::Status CheckReadable(const std::vector<Device>& visible, size_t used) {
  for (const Device& device : visible | std::views::take(used)) {
    if (!device.gpu->problem.empty()) {
      return absl::UnavailableError(absl::StrCat(
          device.gpu->problem, "; to run without that GPU, leave it out of CUDA_VISIBLE_DEVICES"));
    }
  }
  return absl::OkStatus();
}

absl::StatusOr<int> CountAccelerators(const std::string& kind, const Machine& machine) {
  if (machine.torch_device_count) return *machine.torch_device_count;
  if (!machine.gpus.ok()) return machine.gpus.status();
  const devices::Visible visible = FindVisible(machine);
  if (visible.devices.empty() && kind == "gpu") {
    if (machine.gpus->empty()) return absl::NotFoundError("NVML finds no GPU, or no NVIDIA driver");
    return absl::NotFoundError(visible.warning.empty() ? "CUDA_VISIBLE_DEVICES hides every GPU"
                                                       : visible.warning);
  }
  if (absl::Status status = CheckReadable(visible.devices, visible.devices.size()); !status.ok())
    return status;
  return static_cast<int>(visible.devices.size());
}

void WarnOfUnreadableGpus(FlagReader& flags, const Machine& machine,
                          const std::vector<Device>& visible, int nproc) {
  if (!machine.gpus.ok()) return flags.Warn(std::string(machine.gpus.status().message()));
  for (const devices::Gpu& gpu : *machine.gpus) {
    if (gpu.problem.empty()) continue;
    const bool used = std::ranges::contains(visible | std::views::take(nproc), &gpu, &Device::gpu);
    flags.Warn(absl::StrCat(gpu.problem, used ? "; the worker that uses it will probably fail"
                                              : "; this job does not use it"));
  }
}

bool CountsGpus(const FlagReader& flags, const Machine& machine) {
  if (!flags.Has("nproc-per-node")) return machine.arrangement.fill_gpus;
  const std::string kind = absl::AsciiStrToLower(flags.Text("nproc-per-node"));
  return (kind == "gpu" || kind == "auto") && CountAccelerators(kind, machine).value_or(0) > 0;
}

std::vector<std::string> Entries(const Machine& machine, std::string_view variable) {
  std::vector<std::string> ids =
      absl::StrSplit(machine.Variable(variable), ',', absl::SkipWhitespace());
  for (std::string& id : ids) absl::StripAsciiWhitespace(&id);
  return ids;
}

// Where NVML knows no GPU, there may be another maker's, so the entries are taken on trust. On
// AMD's, HIP_VISIBLE_DEVICES beats CUDA's variable, and both count among ROCR_VISIBLE_DEVICES.
std::vector<std::string> DeviceIds(const Machine& machine, const std::vector<Device>& visible,
                                   int nproc) {
  std::vector<std::string> ids;
  if (machine.gpus.ok() && !machine.gpus->empty()) {
    for (const Device& device : visible) ids.push_back(device.id);
  } else if (!machine.Variable("HIP_VISIBLE_DEVICES").empty()) {
    ids = Entries(machine, "HIP_VISIBLE_DEVICES");
  } else if (machine.environment.contains(kVisible)) {
    ids = Entries(machine, kVisible);
  } else {
    const size_t listed = Entries(machine, "ROCR_VISIBLE_DEVICES").size();
    for (size_t i = 0; i < (listed > 0 ? listed : nproc); ++i) ids.push_back(absl::StrCat(i));
  }
  return ids;
}

// A scheduler's own count stands in where NVML knows no GPU.
int AllottedGpus(const Machine& machine) {
  const int listed = static_cast<int>(DeviceIds(machine, FindVisible(machine).devices, 0).size());
  int counted = 0;
  const bool unlisted = listed == 0 && !machine.environment.contains(kVisible);
  return unlisted && absl::SimpleAtoi(machine.Variable("SLURM_GPUS_ON_NODE"), &counted) ? counted
                                                                                        : listed;
}

void Bind(FlagReader& flags, const Machine& machine, const std::vector<Device>& visible, Job& job) {
  using enum devices::BindingMode;
  const std::string name =
      flags.Choice("numa-binding", {"node", "socket", "exclusive", "core-complex"});
  const auto mode = name == "node"        ? kNode
                    : name == "socket"    ? kSocket
                    : name == "exclusive" ? kExclusive
                                          : kCoreComplex;
  if (!machine.gpus.ok()) return flags.Refuse("numa-binding", machine.gpus.status().message());
  if (!machine.cpus.ok()) return flags.Refuse("numa-binding", machine.cpus.status().message());
  if (const absl::Status status = CheckReadable(visible, job.nproc); !status.ok())
    return flags.Refuse("numa-binding", status.message());
  job.cpu_bindings = BindWorkers(mode, *machine.cpus, visible, job.nproc);
  const auto unbound = std::ranges::count_if(job.cpu_bindings, &std::vector<int>::empty);
  if (unbound > 0) {
    flags.WarnAbout("numa-binding",
                    absl::StrCat("leaving ", Count(unbound, "worker"),
                                 " unbound, because no CPU near the GPU is allowed"));
  }
  // The binding takes an index to mean the GPUs in PCI order, so CUDA must too.
  if (visible.empty() || !job.environment.try_emplace("CUDA_DEVICE_ORDER", "PCI_BUS_ID").second)
    return;
  const auto differs = [&](const devices::Gpu& gpu) {
    return gpu.problem.empty() && gpu.model != visible.front().gpu->model;
  };
  if (std::ranges::any_of(*machine.gpus, differs)) {
    flags.WarnAbout("numa-binding",
                    "setting CUDA_DEVICE_ORDER=PCI_BUS_ID, which on this mix of GPU models may "
                    "change which one an index means");
  }
}

// The first CPU of each core that this process may use, or the CPUs that `list` names.
std::vector<int> CoresToShare(FlagReader& flags, const std::vector<devices::Cpu>& cpus,
                              std::string_view list) {
  std::vector<int> cores;
  std::set<int> seen;
  for (const devices::Cpu& cpu : cpus) {
    if (list.empty() && cpu.allowed && seen.insert(cpu.core).second) cores.push_back(cpu.id);
  }
  for (const std::string_view range : absl::StrSplit(list, ',', absl::SkipEmpty())) {
    int first = 0;
    int last = 0;
    if (!absl::SimpleAtoi(range.substr(0, range.find('-')), &first) ||
        !absl::SimpleAtoi(range.substr(range.find('-') + 1), &last) || first > last) {
      flags.Fail(absl::StrCat("--bind_core_list ", list, ": expected cores as in 0,2-5"));
    }
    for (int id = first; id <= last && flags.status().ok(); ++id) {
      const auto cpu = std::ranges::find(cpus, id, &devices::Cpu::id);
      if (cpu == cpus.end() || !cpu->allowed)
        flags.Fail(absl::StrCat("--bind_core_list ", list, ": this process may not use CPU ", id));
      cores.push_back(id);
    }
  }
  return cores;
}

// DeepSpeed's --bind_cores_to_rank gives each worker an equal run of cores, with a thread for each.
void ShareCores(FlagReader& flags, const Machine& machine, std::string_view list, Job& job) {
  if (!machine.cpus.ok()) return flags.Fail(machine.cpus.status().message());
  const std::vector<int> cores = CoresToShare(flags, *machine.cpus, list);
  const ptrdiff_t each = std::ssize(cores) / job.nproc;
  if (each == 0) {
    return flags.Fail(absl::StrCat("--bind_cores_to_rank needs a core for each of ",
                                   Count(job.nproc, "worker"), ", but has ", cores.size()));
  }
  for (int i = 0; i < job.nproc; ++i)
    job.cpu_bindings.emplace_back(cores.begin() + (i * each), cores.begin() + ((i + 1) * each));
  job.environment["OMP_NUM_THREADS"] = absl::StrCat(each);
}

// DeepSpeed's launcher lists the workers' GPUs and no others. It counts them from 0 even where the
// user or SLURM has chosen other GPUs, while ptlaunch takes the first of those that were chosen.
void ListDevicesOfWorkers(FlagReader& flags, const Machine& machine, Job& job) {
  std::string& list = job.environment[std::string(kVisible)];
  const std::vector<std::string> chosen = Entries(machine, kVisible);
  if (!machine.environment.contains(kVisible)) {
    list = absl::StrJoin(std::views::iota(0, job.nproc), ",");
  } else if (std::ssize(chosen) >= job.nproc) {
    list = absl::StrJoin(std::span(chosen).first(job.nproc), ",");
  } else if (!chosen.empty()) {
    flags.Fail(absl::StrCat("the line asks for ", Count(job.nproc, "GPU"), " on this node, but ",
                            kVisible, "=", list, " shows ", chosen.size()));
  }
}

}  // namespace

int ReadNproc(FlagReader& flags, const Machine& machine) {
  const std::string kind = absl::AsciiStrToLower(flags.Text("nproc-per-node"));
  if (!flags.Has("nproc-per-node") && machine.arrangement.fill_gpus)
    return std::clamp(AllottedGpus(machine), 1, kMaxNproc);
  if (kind == "cpu") return std::min(machine.cpu_count, kMaxNproc);
  if (kind != "auto" && kind != "gpu" && !machine.torch_device_count) {
    if (int64_t number = 0; flags.Has("nproc-per-node") && !ParseInteger(kind, number)) {
      flags.Refuse("nproc-per-node", "expected a number, auto, gpu or cpu");
    }
    return flags.Integer("nproc-per-node", 1, 1, kMaxNproc);
  }
  const auto count = CountAccelerators(kind, machine);
  if (count.ok() && *count > 0) return *count;
  if (count.ok() && kind == "auto") return std::min(machine.cpu_count, kMaxNproc);
  flags.Refuse("nproc-per-node",
               count.ok() ? "PyTorch finds no such device" : count.status().message());
  return 1;
}

void DescribeDevices(FlagReader& flags, const Machine& machine, Job& job) {
  auto [visible, warning] = FindVisible(machine);
  std::vector<std::string> ids = DeviceIds(machine, visible, 0);
  if (const std::optional<int> task = machine.arrangement.task_index) {
    const bool has_own = ids.size() == 1 || !machine.Variable("SLURM_GPUS_PER_TASK").empty() ||
                         flags.Switch("virtual-local-rank");
    job.task_local_rank = has_own ? 0 : *task;
    if (ids.size() > 1 && machine.Variable("SLURM_GPUS_PER_TASK").empty()) {
      if (*task >= std::ssize(ids))
        flags.Warn(absl::StrCat("more tasks than GPUs: this is task ", *task,
                                " of its host, which shows ", ids.size()));
      ids = {ids[*task % ids.size()]};
      if (!visible.empty()) {
        job.first_device = static_cast<int>(*task % visible.size());
        visible = {visible[job.first_device]};
      }
    }
  }
  for (const std::string& id : ids)
    job.device_names.push_back(absl::ascii_isdigit(id[0]) ? "GPU " + id : id);
  job.nproc_counts_gpus = CountsGpus(flags, machine);
  WarnOfUnreadableGpus(flags, machine, visible, job.nproc);
  if (!warning.empty()) flags.Warn(warning);
  if (!visible.empty()) job.locality.nvlink_domain = visible.front().gpu->nvlink_domain;

  if (flags.Switch("virtual-local-rank")) {
    job.virtual_devices = ids.empty() ? DeviceIds(machine, visible, job.nproc) : ids;
    if (std::ssize(job.virtual_devices) < job.nproc) {
      flags.Fail(absl::StrCat("--virtual-local-rank needs a GPU for each of ",
                              Count(job.nproc, "worker"), ", but this node shows ",
                              job.virtual_devices.size()));
    }
  } else if (!visible.empty() && std::ssize(visible) < job.nproc) {
    flags.Warn(absl::StrCat("more workers than GPUs: ", Count(job.nproc, "worker"), " and ",
                            Count(std::ssize(visible), "visible GPU"),
                            "; NCCL refuses two ranks on one GPU"));
  } else if (job.nproc > 1 && std::ranges::any_of(visible, [](const Device& device) {
               return device.instance != nullptr;
             })) {
    flags.Warn(
        "CUDA may show a process only one MIG instance; --virtual-local-rank gives each worker its "
        "own");
  }
  if (flags.Has("numa-binding")) {
    Bind(flags, machine, visible, job);
  } else if (machine.dialect.cores) {
    ShareCores(flags, machine, *machine.dialect.cores, job);
  }
  if (job.convention == Convention::kDeepSpeed) ListDevicesOfWorkers(flags, machine, job);
}

}  // namespace ptlaunch
