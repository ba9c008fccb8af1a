#include "agent/devices/binding.h"

#include <hwloc.h>

#include <algorithm>
#include <cerrno>
#include <functional>
#include <map>
#include <memory>
#include <set>

namespace ptlaunch::devices {
namespace {

using CpuList = std::vector<int>;

int AncestorIndex(hwloc_topology_t topology, hwloc_obj_t cpu,
                  std::initializer_list<hwloc_obj_type_t> types, int fallback) {
  for (const hwloc_obj_type_t type : types) {
    if (hwloc_obj_t ancestor = hwloc_get_ancestor_obj_by_type(topology, type, cpu)) {
      return static_cast<int>(ancestor->logical_index);
    }
  }
  return fallback;
}

// Memory hangs beside the CPUs in hwloc's tree, not above them.
int NodeIndex(hwloc_topology_t topology, hwloc_obj_t cpu) {
  hwloc_obj_t node = hwloc_get_next_obj_covering_cpuset_by_type(topology, cpu->cpuset,
                                                                HWLOC_OBJ_NUMANODE, nullptr);
  return node == nullptr ? 0 : static_cast<int>(node->logical_index);
}

// The node that has most of the GPU's near CPUs. A machine that does not say has one node.
int NodeOf(const Gpu& gpu, const std::vector<Cpu>& cpus) {
  std::map<int, int> near = {{cpus.front().node, 0}};
  for (const Cpu& cpu : cpus) {
    if (std::ranges::binary_search(gpu.near_cpus, cpu.id)) ++near[cpu.node];
  }
  return std::ranges::max_element(near, {}, [](const auto& entry) { return entry.second; })->first;
}

std::vector<int> NodesOfWorkers(const std::vector<Cpu>& cpus, const std::vector<Device>& devices,
                                int nproc) {
  std::set<int> usable;
  for (const Cpu& cpu : cpus) {
    if (cpu.allowed) usable.insert(cpu.node);
  }
  std::vector<int> nodes(nproc);
  for (int rank = 0; rank < nproc && !usable.empty(); ++rank) {
    nodes[rank] = devices.empty() ? *std::next(usable.begin(), rank * std::ssize(usable) / nproc)
                                  : NodeOf(*devices[rank % devices.size()].gpu, cpus);
  }
  return nodes;
}

// The allowed CPUs whose `scope` is `value`, in one list for each `unit`.
std::vector<CpuList> Units(const std::vector<Cpu>& cpus, int Cpu::* scope, int value,
                           int Cpu::* unit) {
  std::map<int, CpuList> by_unit;
  for (const Cpu& cpu : cpus) {
    if (cpu.allowed && cpu.*scope == value) by_unit[cpu.*unit].push_back(cpu.id);
  }
  std::vector<CpuList> units;
  units.reserve(by_unit.size());
  for (const auto& [index, list] : by_unit) units.push_back(list);
  return units;
}

// For the worker at `place` among the `sharers` of a node.
CpuList Choose(BindingMode mode, const std::vector<Cpu>& cpus, int node, size_t place,
               size_t sharers) {
  std::vector<CpuList> units;
  if (mode == BindingMode::kSocket) {
    const auto first = std::ranges::find(cpus, node, &Cpu::node);
    if (first != cpus.end()) units = Units(cpus, &Cpu::socket, first->socket, &Cpu::socket);
  } else {
    units =
        Units(cpus, &Cpu::node, node, mode == BindingMode::kCoreComplex ? &Cpu::cache : &Cpu::core);
  }
  if (units.empty()) return {};
  size_t begin = 0;
  size_t count = units.size();
  if (mode == BindingMode::kCoreComplex ||
      (mode == BindingMode::kExclusive && units.size() < sharers)) {
    std::ranges::stable_sort(units, std::greater(), &CpuList::size);
    begin = place % units.size();
    count = 1;
  } else if (mode == BindingMode::kExclusive) {
    const size_t extra = units.size() % sharers;  // The first workers get one more.
    begin = (place * (units.size() / sharers)) + std::min(place, extra);
    count = (units.size() / sharers) + (place < extra ? 1 : 0);
  }
  CpuList chosen;
  for (size_t i = begin; i < begin + count; ++i)
    chosen.insert(chosen.end(), units[i].begin(), units[i].end());
  std::ranges::sort(chosen);
  return chosen;
}

}  // namespace

absl::StatusOr<std::vector<Cpu>> DiscoverCpus(const std::vector<int>& allowed) {
  hwloc_topology_t topology = nullptr;
  if (hwloc_topology_init(&topology) != 0)
    return absl::ErrnoToStatus(errno, "hwloc does not start");
  const std::unique_ptr<hwloc_topology, decltype(&hwloc_topology_destroy)> owner(
      topology, hwloc_topology_destroy);
  // A GPU's node must be found even if this process's cgroup has none of its CPUs.
  hwloc_topology_set_flags(topology, HWLOC_TOPOLOGY_FLAG_INCLUDE_DISALLOWED);
  if (hwloc_topology_load(topology) != 0)
    return absl::ErrnoToStatus(errno, "hwloc cannot read the CPUs");
  std::vector<Cpu> cpus;
  for (hwloc_obj_t cpu = nullptr;
       (cpu = hwloc_get_next_obj_by_type(topology, HWLOC_OBJ_PU, cpu)) != nullptr;) {
    const auto id = static_cast<int>(cpu->os_index);
    cpus.push_back({
        .id = id,
        .core = AncestorIndex(topology, cpu, {HWLOC_OBJ_CORE}, id),
        .cache = AncestorIndex(topology, cpu, {HWLOC_OBJ_L3CACHE, HWLOC_OBJ_L2CACHE}, 0),
        .node = NodeIndex(topology, cpu),
        .socket = AncestorIndex(topology, cpu, {HWLOC_OBJ_PACKAGE}, 0),
        .allowed = std::ranges::contains(allowed, id),
    });
  }
  return cpus;
}

std::vector<CpuList> BindWorkers(BindingMode mode, const std::vector<Cpu>& cpus,
                                 const std::vector<Device>& devices, int nproc) {
  std::vector<CpuList> bindings;
  const std::vector<int> nodes = NodesOfWorkers(cpus, devices, nproc);
  std::map<int, size_t> placed;
  bindings.reserve(nodes.size());
  for (const int node : nodes) {
    bindings.push_back(Choose(mode, cpus, node, placed[node]++, std::ranges::count(nodes, node)));
  }
  return bindings;
}

}  // namespace ptlaunch::devices
