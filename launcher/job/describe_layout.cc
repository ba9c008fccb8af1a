#include "launcher/job/describe_layout.h"

#include <algorithm>
#include <cstdint>
#include <string>
#include <vector>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "lib/topology/fit.h"
#include "lib/topology/layout.h"

namespace ptlaunch {
namespace {

// Leaves room for the tensor seed's offsets, and stays exact in any JSON reader.
constexpr int64_t kMaxSeed = int64_t{1} << 52;

int ReadShardSize(FlagReader& flags) {
  if (int64_t size = 0;
      ParseInteger(flags.Text("mics-shard-size"), size) && size == topology::kWholeAxis) {
    return topology::kWholeAxis;
  }
  return flags.Integer("mics-shard-size", 0, 1, topology::kMaxWorldSize);
}

int ReadDevicesPerNode(FlagReader& flags, const Machine& machine) {
  const std::string text = machine.Variable("NDEV_PER_NODE");
  int64_t count = 0;
  if (text.empty() ||
      (ParseInteger(text, count) && count > 0 && count <= topology::kMaxWorldSize)) {
    return static_cast<int>(count);
  }
  flags.Fail(absl::StrCat("NDEV_PER_NODE=", text, ": expected a whole number above 0"));
  return 0;
}

}  // namespace

topology::Spec DescribeLayout(FlagReader& flags, const Machine& machine) {
  const auto size = [&flags](std::string_view name, int fallback) {
    return flags.Integer(name, fallback, 1, topology::kMaxWorldSize);
  };
  topology::Spec spec{
      .tp = size("tp", 1),
      .pp = size("pp", 1),
      .cp = size("cp", 1),
      .ep = size("ep", 1),
      .dp = absl::EqualsIgnoreCase(flags.Text("dp"), "auto") ? 0 : size("dp", 0),
      .order = absl::AsciiStrToLower(flags.Text("order", topology::kDefaultOrder)),
      .tp_mode = absl::AsciiStrToLower(flags.Text("tp-mode")),
      .tp_depth = size("tp-depth", 0),
      .virtual_pp = size("virtual-pp", 1),
      .mics_shard_size = ReadShardSize(flags),
      .mics_hierarchical = flags.Switch("mics-hierarchical"),
  };
  if (spec.mics_hierarchical) spec.devices_per_node = ReadDevicesPerNode(flags, machine);
  if (flags.Has("seed")) spec.seed = flags.WideInteger("seed", 0, 0, kMaxSeed);

  return spec;
}

void CheckLayout(FlagReader& flags, const Job& job) {
  if (!flags.status().ok() || topology::Check(job.layout)) return;
  RefuseLayout(flags, topology::Fit(job.layout, std::vector<topology::Node>(
                                                    job.rendezvous.max_nodes, {"", job.nproc}))
                          .error());
}

void RefuseLayout(FlagReader& flags, const topology::Error& error) {
  flags.Fail(absl::StrCat(flags.Location(error.flag), error.text));
}

NcclOptions DescribeNccl(FlagReader& flags, const topology::Spec& spec,
                         std::span<const config::NcclOption> options) {
  NcclOptions by_group;
  const std::vector<std::string> groups = topology::GroupNames(spec);
  for (const config::NcclOption& option : options) {
    if (!std::ranges::contains(groups, option.group)) {
      const std::vector<std::string_view> names(groups.begin(), groups.end());
      flags.Fail(absl::StrCat(option.location, ": this layout has no group ", option.group,
                              " (it has ", absl::StrJoin(groups, ", "), ")",
                              DidYouMean(option.group, names)));
    }
    by_group[option.group][option.name] = option.value;
  }
  return by_group;
}

}  // namespace ptlaunch
