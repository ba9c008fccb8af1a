#include "agent/devices/binding.h"

#include <cstdlib>
#include <numeric>
#include <string>
#include <vector>

#include "absl/strings/str_join.h"
#include "gtest/gtest.h"

namespace ptlaunch::devices {
namespace {

using enum BindingMode;

// Two sockets of two NUMA nodes. Each node has 8 CPUs: 2 caches x 2 cores x 2 threads.
std::string Bind(BindingMode mode, const std::vector<int>& gpu_nodes, int nproc,
                 int first_allowed = 0) {
  setenv("HWLOC_SYNTHETIC", "package:2 numa:2 l3:2 core:2 pu:2", 1);
  std::vector<int> allowed(32 - first_allowed);
  std::ranges::iota(allowed, first_allowed);
  std::vector<Gpu> gpus(gpu_nodes.size());
  for (size_t i = 0; i < gpus.size(); ++i) {
    gpus[i].near_cpus.resize(gpu_nodes[i] < 0 ? 0 : 8);
    std::ranges::iota(gpus[i].near_cpus, 8 * gpu_nodes[i]);
  }
  const auto bindings =
      BindWorkers(mode, DiscoverCpus(allowed).value(), VisibleDevices(gpus, {}).devices, nproc);
  return absl::StrJoin(bindings, " ", [](std::string* out, const std::vector<int>& cpus) {
    if (cpus.empty()) return absl::StrAppend(out, "none");
    EXPECT_EQ(cpus.back() - cpus.front() + 1, std::ssize(cpus));
    absl::StrAppend(out, cpus.front(), "-", cpus.back());
  });
}

TEST(Binding, FollowsEachWorkersGpu) {
  EXPECT_EQ(Bind(kNode, {3, 0, 3}, 3), "24-31 0-7 24-31");
  EXPECT_EQ(Bind(kSocket, {3, 0}, 2), "16-31 0-15");
  EXPECT_EQ(Bind(kCoreComplex, {1, 1, 1}, 3), "8-11 12-15 8-11");
  EXPECT_EQ(Bind(kNode, {-1}, 1), "0-7");
}

TEST(Binding, ExclusiveDealsOutWholeCores) {
  EXPECT_EQ(Bind(kExclusive, {1, 1, 2, 1}, 4), "8-11 12-13 16-23 14-15");
  EXPECT_EQ(Bind(kExclusive, {0}, 5), "0-1 2-3 4-5 6-7 0-1");
}

TEST(Binding, StaysWithinTheAffinityMask) {
  EXPECT_EQ(Bind(kNode, {0, 1}, 2, 10), "none 10-15");
  EXPECT_EQ(Bind(kCoreComplex, {1, 1}, 2, 10), "12-15 10-11");
}

TEST(Binding, SpreadsWorkersThatHaveNoGpu) {
  EXPECT_EQ(Bind(kNode, {}, 4), "0-7 8-15 16-23 24-31");
  EXPECT_EQ(Bind(kNode, {}, 4, 16), "16-23 16-23 24-31 24-31");
}

}  // namespace
}  // namespace ptlaunch::devices
