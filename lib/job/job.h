// The validated description of this node's part in a job. Nothing that is given one reads flags or
// the environment.
#ifndef PTLAUNCH_LIB_JOB_JOB_H_
#define PTLAUNCH_LIB_JOB_JOB_H_

#include <algorithm>
#include <cstdint>
#include <map>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "lib/job/credentials.h"
#include "lib/job/timing.h"
#include "lib/os/net.h"
#include "lib/text/text.h"
#include "lib/topology/spec.h"

namespace ptlaunch {

using topology::kMaxWorldSize;
inline constexpr int kMaxNodes = 1 << 20;
inline constexpr int kMaxNproc = 4096;

struct Rendezvous {
  std::string job_id;
  int min_nodes = 1;
  int max_nodes = 1;
  bool static_ranks = false;
  int node_rank = 0;
  // For a one-node job, an address of this machine. Port 0 is any free port.
  HostPort endpoint;
  // The user's name for the machine of node rank 0, where MASTER_ADDR may be that name.
  std::string master_name;
  // A one-node job takes any free port if the endpoint's port is in use.
  bool port_is_optional = false;
  // The user asked for this MASTER_PORT, so every generation's store uses it.
  bool fixed_store_port = false;
  // Unset: whoever owns the endpoint's address hosts the coordinator.
  std::optional<bool> is_host;
  std::string local_addr;

  // The endpoint is a `ptlaunch coordinator`, so no node hosts.
  bool uses_daemon = false;
  // The coordinator takes the first free one of this many ports, from the endpoint's on.
  int port_choices = 1;

  // One launcher started several nodes, so even a job of one node must meet its spares.
  bool among_others = false;

  // A job is closed if no replacement can ever join it, as in a SLURM step. This is then the number
  // of nodes that were started. It is 0 for an open job.
  int total_nodes = 0;

  bool one_node() const { return max_nodes == 1 && !uses_daemon && !among_others; }
};

// Whose variables the workers get.
enum class Convention : uint8_t {
  kTorchrun,
  // torchrun's and those of DeepSpeed's launcher.
  kDeepSpeed,
  // None that tell of ranks, because the script must take itself to be the only process.
  kSingleProcess,
};

struct Program {
  // The first is looked up on PATH. $local_rank is replaced in the others.
  std::vector<std::string> arguments;
  // The file that the first argument names.
  std::string path;
  // False under --no-python.
  bool is_python = false;
  // The Python script, if the job runs one from a file.
  std::string script;
  // Under --preload, the modules to import besides the usual ones.
  std::optional<std::vector<std::string>> preload;
  // --preload=auto.
  bool learns_imports = false;
};

enum class Stream : uint8_t { kStdout = 1, kStderr = 2 };

// A choice of streams for each local rank, as torchrun's --redirects and --tee write it.
struct StreamChoice {
  int every_rank = 0;
  std::map<int, int> by_rank;

  bool Has(int local_rank, Stream stream) const {
    const auto entry = by_rank.find(local_rank);
    return ((entry == by_rank.end() ? every_rank : entry->second) & static_cast<int>(stream)) != 0;
  }
  bool any() const { return every_rank != 0 || !by_rank.empty(); }
};

struct Logging {
  // Unset: no files at all.
  std::optional<std::string> folder;
  // The user named no folder, so `folder` is the one for temporary files.
  bool temporary = false;
  StreamChoice redirects;
  StreamChoice tee;
  // Local ranks that reach the console. Empty means all.
  std::set<int> console_ranks;
  std::vector<std::string> stdout_filters;
  std::vector<std::string> stderr_filters;
  std::string prefix_template;
  // Prefix all console output, not only what is teed.
  bool always_prefix = false;
  bool verbose = false;
  // Where the launcher records the job's first cause, as a worker with @record would.
  std::string error_file;
  std::string report_file;
  std::string history_file;
  // Kubernetes shows this file in the pod's status.
  std::string termination_log;
  // The nodes' outputs are merged, and the node that hosts the coordinator prints what all nodes
  // have to say. `quiet` if this node does not host it at first.
  bool is_merged = false;
  bool quiet = false;
};

struct StdinChoice {
  bool all = false;
  std::optional<int> rank;

  bool Has(int global_rank) const { return all || rank == global_rank; }
};

// What places a node among the others when its node rank does not.
struct Locality {
  std::optional<int> list_position;  // In the scheduler's list of nodes.
  std::string switch_label;
  std::string nvlink_domain;
};

// By group, then by option.
using NcclOptions = std::map<std::string, std::map<std::string, int>>;

// How the job finds bad nodes, and what it does about them.
struct Care {
  // 0 turns each of these off.
  int evict_after = 2;
  int crash_loop = 0;
  // A worker that exits with one of these codes asks for another node.
  std::set<int> evict_codes;
  // Shell commands. Either may be empty.
  std::string health_check;
  std::string on_event;
  // For one run of `health_check`, and for one answer from the GPU driver.
  absl::Duration health_timeout = absl::Seconds(60);
  // Whether to watch the GPUs and the InfiniBand ports.
  bool device_checks = true;
};

// Where the job's checkpoints are kept.
struct Checkpointing {
  // An absolute path. Without a folder, checkpoints live in memory alone.
  std::string folder;
  absl::Duration interval = absl::Minutes(10);
  // Copies on other hosts.
  int replicas = 1;
  // How many steps stay in the folder. 0 for all.
  int keep = 2;
};

struct Job {
  Rendezvous rendezvous;
  Timeouts timeouts;
  int max_restarts = 0;
  std::set<int> no_restart_codes;
  Care care;
  Checkpointing checkpointing;
  Credentials credentials;
  std::optional<HostPort> http;
  bool worker_store = false;
  // Python workers show their steps and PyTorch's records of their collectives.
  bool observe = true;
  topology::Spec layout;
  NcclOptions nccl;

  std::string hostname;
  Locality locality;
  std::string role;
  int nproc = 1;
  // The user gave no number, so `nproc` is how many GPUs this node found.
  bool nproc_counts_gpus = false;
  Program program;
  // What every worker inherits.
  StringMap environment;
  Convention convention = Convention::kTorchrun;
  // Under --virtual-local-rank, each local rank's CUDA_VISIBLE_DEVICES or HIP_VISIBLE_DEVICES.
  std::vector<std::string> virtual_devices;
  // Each local rank's, as in "GPU 3", as far as they are known.
  std::vector<std::string> device_names;
  // Where a scheduler starts one agent for each worker: that worker's LOCAL_RANK.
  std::optional<int> task_local_rank;
  // lib/ptlaunch of this installation.
  std::string support_folder;
  // Each local rank's CPUs, if the workers are bound.
  std::vector<std::vector<int>> cpu_bindings;
  StdinChoice stdin_choice;
  Logging logging;

  std::vector<int> stop_signals;
  // Passed on to the workers, while the job continues.
  std::vector<int> forwarded_signals;
  // SLURM signals every process of a step, so the workers may have a signal already.
  bool in_slurm_step = false;
  // Empty outside a SLURM job.
  std::string slurm_job_id;
  std::string slurm_node;
  // If srun's host is lost, this node's output goes to a file, so the job can go on.
  bool outlives_srun = false;
  // This node's first worker uses the visible GPU with this index.
  int first_device = 0;
  // Standard input comes from the launcher that started this one. It may be silent for this long.
  std::optional<absl::Duration> remote_patience;

  // An estimate, by which the ports' budgets are sized. Other nodes may have more workers than this
  // node, but few nodes have more than 8.
  int64_t most_ranks() const { return int64_t{rendezvous.max_nodes} * std::max(nproc, 8); }
};

}  // namespace ptlaunch

#endif  // PTLAUNCH_LIB_JOB_JOB_H_
