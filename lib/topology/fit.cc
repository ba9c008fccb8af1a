#include "lib/topology/fit.h"

#include <algorithm>
#include <array>
#include <cstdint>
#include <set>
#include <string_view>
#include <utility>
#include <vector>

namespace ptlaunch::topology {
namespace {

using std::to_string;

struct World {
  int size = 0;
  std::string text;
  // For each host, one past its last rank.
  std::vector<int> host_ends;
};

int64_t CountRanks(std::span<const Node> nodes) {
  int64_t ranks = 0;
  for (const Node& node : nodes) ranks += node.nproc;
  return ranks;
}

World MakeWorld(const Spec& spec, std::span<const Node> nodes) {
  World world{static_cast<int>(std::min<int64_t>(CountRanks(nodes), kMaxWorldSize + 1)),
              DescribeWorld(nodes)};
  if (!spec.mics_hierarchical || world.size > kMaxWorldSize) return world;
  int end = 0;
  if (spec.devices_per_node > 0) {
    world.text += " with NDEV_PER_NODE=" + to_string(spec.devices_per_node);
    while (end < world.size) {
      end += std::min(spec.devices_per_node, world.size - end);
      world.host_ends.push_back(end);
    }
    return world;
  }
  for (size_t i = 0; i < nodes.size(); ++i) {
    end += nodes[i].nproc;
    if (i + 1 == nodes.size() || nodes[i + 1].hostname != nodes[i].hostname)
      world.host_ends.push_back(end);
  }
  return world;
}

// How many members of a shard group each host has. It must be the same for all groups and hosts.
Result<int> MicsIntraSize(const Layout& flat, const World& world) {
  const Axis shard = flat.dp_axis().Part(1, flat.Find("mics_shard")->size());
  const auto refuse = [&](const std::string& text) {
    return Refuse("mics-shard-size", to_string(flat.spec().mics_shard_size),
                  text + " " + world.text + ", which --mics-hierarchical cannot use");
  };
  if (std::ranges::all_of(world.host_ends, [&](int end) { return end % shard.extent() == 0; }) ||
      shard.size == 1) {
    return refuse("keeps each shard group on one host of");
  }
  const int intra_size = ((std::min(world.host_ends[0], shard.extent()) - 1) / shard.stride) + 1;
  const int intra_extent = shard.Part(1, intra_size).extent();
  bool even = shard.size % intra_size == 0;
  int begin = 0;
  for (const int end : world.host_ends) {
    // A host may not cut through an intra-node group, nor hold two of the same shard group.
    const int in_first_block = std::min(end - begin, shard.extent() - (begin % shard.extent()));
    even &= intra_size == 1 || end % intra_extent == 0;
    even &= std::max(in_first_block, end - begin - in_first_block) <= intra_extent;
    begin = end;
  }
  if (!even) return refuse("splits shard groups unevenly over the hosts of");
  return intra_size;
}

Result<Layout> Try(const Spec& spec, const World& world) {
  auto flat = Layout::Create(spec, world.size, 0, world.text);
  if (!flat || !spec.mics_hierarchical) return flat;
  return MicsIntraSize(*flat, world).and_then([&](int intra_size) {
    return Layout::Create(spec, world.size, intra_size, world.text);
  });
}

// The values of one size with which the layout fits or, if there are none, fails for another's
// sake.
std::string SizesThatFit(Spec spec, const World& world, const std::string& flag) {
  constexpr auto kSizes = std::to_array<std::pair<std::string_view, int Spec::*>>({
      {"tp", &Spec::tp},
      {"pp", &Spec::pp},
      {"cp", &Spec::cp},
      {"ep", &Spec::ep},
      {"mics-shard-size", &Spec::mics_shard_size},
  });
  const auto* field =
      std::ranges::find(kSizes, flag, [](const auto& entry) { return entry.first; });
  if (field == kSizes.end()) return "";
  std::set<int> divisors;
  for (int divisor = 1; divisor * divisor <= world.size; ++divisor) {
    if (world.size % divisor == 0) divisors.insert({divisor, world.size / divisor});
  }
  std::string fitting;
  std::string dividing;
  for (const int size : divisors) {
    spec.*field->second = size;
    const auto layout = Try(spec, world);
    if (layout) fitting += ", " + to_string(size);
    if (!layout && layout.error().flag != flag && Check(spec)) dividing += ", " + to_string(size);
  }
  if (!fitting.empty()) return "; sizes that fit:" + fitting.substr(1);
  if (!dividing.empty()) return "; sizes that fit if others change too:" + dividing.substr(1);
  return "; no size fits";
}

}  // namespace

std::string DescribeWorld(std::span<const Node> nodes) {
  const int64_t ranks = CountRanks(nodes);
  const std::string text = to_string(ranks) + (ranks == 1 ? " rank" : " ranks");
  if (nodes.size() <= 1) return text + " (1 node)";
  const auto [fewest, most] = std::ranges::minmax_element(nodes, {}, &Node::nproc);
  return text + " (" + to_string(nodes.size()) + " nodes " +
         (fewest->nproc == most->nproc ? "x " : "of " + to_string(fewest->nproc) + " to ") +
         to_string(most->nproc) + ")";
}

Result<Layout> Fit(const Spec& spec, std::span<const Node> nodes) {
  if (auto valid = Check(spec); !valid && valid.error().flag != "tp")
    return std::unexpected(valid.error());
  const World world = MakeWorld(spec, nodes);
  auto layout = Try(spec, world);
  if (!layout) layout.error().text += SizesThatFit(spec, world, layout.error().flag);
  return layout;
}

std::string SlowTensorLink(const Layout& layout, std::span<const Node> nodes) {
  const Group& tp = *layout.Find("tp");
  int boundary = 0;
  for (size_t i = 0; i + 1 < nodes.size(); ++i) {
    const Node& a = nodes[i];
    const Node& b = nodes[i + 1];
    boundary += a.nproc;
    const bool in_domains = !a.nvlink_domain.empty() && !b.nvlink_domain.empty();
    if (!tp.Straddles(boundary) || a.hostname == b.hostname ||
        (in_domains && a.nvlink_domain == b.nvlink_domain)) {
      continue;
    }
    return "--tp " + to_string(tp.size()) + " crosses " +
           (in_domains ? "NVLink domains" : "hosts") + " (" + a.hostname + " and " + b.hostname +
           "), so tensor-parallel traffic will use the network; " +
           (layout.spec().order.starts_with("tp") ? "choose a size that divides each host's ranks"
                                                  : "put tp first in --order");
  }
  return "";
}

}  // namespace ptlaunch::topology
