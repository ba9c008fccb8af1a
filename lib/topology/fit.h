// Checks a layout against the nodes that it would run on.
#ifndef PTLAUNCH_LIB_TOPOLOGY_FIT_H_
#define PTLAUNCH_LIB_TOPOLOGY_FIT_H_

#include <span>
#include <string>

#include "lib/topology/layout.h"
#include "lib/topology/spec.h"

namespace ptlaunch::topology {

struct Node {
  std::string hostname;
  int nproc = 1;
  // Empty unless its GPUs share NVLink with other hosts'.
  std::string nvlink_domain;
};

// `nodes` are in the order of their ranks. An error names the sizes that would fit.
Result<Layout> Fit(const Spec& spec, std::span<const Node> nodes);

// Says where tp, whose traffic is the heaviest, leaves NVLink. Empty if it never does.
std::string SlowTensorLink(const Layout& layout, std::span<const Node> nodes);

// "16 ranks (2 nodes x 8)".
std::string DescribeWorld(std::span<const Node> nodes);

}  // namespace ptlaunch::topology

#endif  // PTLAUNCH_LIB_TOPOLOGY_FIT_H_
