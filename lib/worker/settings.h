#ifndef PTLAUNCH_LIB_WORKER_SETTINGS_H_
#define PTLAUNCH_LIB_WORKER_SETTINGS_H_

#include <chrono>
#include <optional>
#include <string>

#include "lib/topology/layout.h"
#include "lib/topology/spec_text.h"

namespace ptlaunch::worker {

struct NcclOptions {
  std::optional<int> cga_cluster_size;
  std::optional<int> min_ctas;
  std::optional<int> max_ctas;
};

// What a worker knows from its environment and from the options that c_api.h lists.
struct Settings {
  int rank = 0;
  int world_size = 1;
  int local_rank = 0;
  int host_rank = 0;
  int host_nproc = 1;
  // For MiCS: $NDEV_PER_NODE, else host_nproc.
  int devices_per_node = 1;
  int generation = 1;
  std::optional<topology::Layout> layout;
  std::map<std::string, NcclOptions> nccl;  // By group.
  std::chrono::milliseconds timeout{};
  double memory_fraction = 1;
  bool use_device = true;
  std::optional<int> device;
  std::string python;
  // Both matter only without an agent. The folder may be empty.
  std::string checkpoint_dir;
  int checkpoint_keep = 2;
  // Empty without an agent.
  std::string socket;
  // The ranks are not the launcher's.
  bool own_world = false;
};

Settings ReadSettings(topology::Pairs options);

}  // namespace ptlaunch::worker

#endif  // PTLAUNCH_LIB_WORKER_SETTINGS_H_
