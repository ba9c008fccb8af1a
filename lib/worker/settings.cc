#include "lib/worker/settings.h"

#include <algorithm>
#include <cctype>
#include <charconv>
#include <cstdlib>
#include <format>
#include <ranges>
#include <utility>
#include <vector>

#include "lib/topology/fit.h"
#include "lib/worker/error.h"

namespace ptlaunch::worker {
namespace {

using topology::kMaxWorldSize;
using topology::Pairs;

constexpr double kDefaultTimeout = 600;
constexpr double kLongestTimeout = 2e6;  // Its milliseconds fit an int.

std::string Variable(const std::string& name) {
  const char* value = std::getenv(name.c_str());
  return value == nullptr ? "" : value;
}

template <typename T>
T Parse(const std::string& name, const std::string& text, T min, T max) {
  T number{};
  const auto [end, code] = std::from_chars(text.data(), text.data() + text.size(), number);
  if (code == std::errc() && *end == 0 && number >= min && number <= max) return number;
  throw Error(std::format("{}={}: expected a number from {} to {}", name, text, min, max));
}

// An option beats its variable.
template <typename T>
std::optional<T> Take(Pairs& options, const std::string& key, const std::string& variable, T min,
                      T max) {
  if (const auto option = options.extract(key)) return Parse(key, option.mapped(), min, max);
  const std::string text = Variable(variable);
  return text.empty() ? std::nullopt : std::optional(Parse(variable, text, min, max));
}

template <typename T>
T Checked(topology::Result<T> result) {
  if (!result) throw Error(result.error().text);
  return *std::move(result);
}

Pairs LauncherLayout() {
  Pairs pairs;
  const std::string text = Variable("PTLAUNCH_LAYOUT");
  for (const auto word : std::views::split(text, ' ')) {
    const std::string_view pair(word);
    pairs.emplace(pair.substr(0, pair.find('=')), pair.substr(pair.find('=') + 1));
  }
  return pairs;
}

topology::Layout MakeLayout(const Settings& settings, Pairs& options, Pairs launcher) {
  const auto intra_size = Take(launcher, "mics_intra_size", "", 1, kMaxWorldSize);
  for (const auto& [key, value] : launcher) {
    if (const auto option = options.find(key);
        option != options.end() && option->second != value && key != "seed") {
      throw Error(std::format("the program asks for {0}={1}, but the launcher was given {0}={2}",
                              key, option->second, value));
    }
  }
  Pairs merged = std::move(options);
  merged.merge(launcher);
  topology::Spec spec = Checked(topology::TakeSpec(merged));
  options = std::move(merged);
  if (intra_size) return Checked(topology::Layout::Create(spec, settings.world_size, *intra_size));

  // Only the launcher knows the other hosts. Here they are taken to be like this one.
  const int per_host = settings.devices_per_node;
  if (spec.mics_hierarchical) {
    if (per_host == settings.host_nproc &&
        (settings.world_size % per_host != 0 || settings.rank % per_host != settings.host_rank)) {
      throw Error(
          "the hosts have unequal numbers of ranks; give --mics-hierarchical to the launcher, "
          "which knows them all");
    }
  } else if (auto layout = topology::Layout::Create(spec, settings.world_size)) {
    return *std::move(layout);
  }
  // Fit() also names the sizes that would fit.
  std::vector<topology::Node> nodes;
  for (int first = 0; first < settings.world_size; first += per_host) {
    nodes.push_back(
        {std::format("host {}", nodes.size()), std::min(per_host, settings.world_size - first)});
  }
  return Checked(topology::Fit(spec, nodes));
}

NcclOptions ReadNcclOptions(Pairs& options, const std::string& group) {
  const auto take = [&](std::string_view name, int min, int max) {
    std::string variable = std::format("PTLAUNCH_{}_NCCL_{}", group, name);
    for (char& c : variable) c = static_cast<char>(std::toupper(c));
    return Take(options, std::format("{}.{}", group, name), variable, min, max);
  };
  constexpr int kMostCtas = 64;
  NcclOptions nccl{take("cga_cluster_size", 0, 8), take("min_ctas", 1, kMostCtas),
                   take("max_ctas", 1, kMostCtas)};
  // NCCL compares min_ctas with an unset max_ctas, and refuses it.
  if (nccl.min_ctas && !nccl.max_ctas) nccl.max_ctas = kMostCtas;
  if (nccl.min_ctas > nccl.max_ctas) throw Error(group + ": min_ctas is above max_ctas");
  return nccl;
}

}  // namespace

Settings ReadSettings(Pairs options) {
  Settings settings;
  // With ranks of the caller's own, what the launcher said about its ranks does not apply.
  const bool own_world = options.contains("world_size");
  settings.world_size = Take(options, "world_size", "WORLD_SIZE", 1, kMaxWorldSize).value_or(1);
  settings.rank = Take(options, "rank", "RANK", 0, settings.world_size - 1).value_or(0);
  settings.local_rank = Take(options, "local_rank", "LOCAL_RANK", 0, kMaxWorldSize).value_or(0);
  const auto local_size = Take(options, "", "LOCAL_WORLD_SIZE", 1, kMaxWorldSize);
  settings.host_nproc = Take(options, "", "PTLAUNCH_HOST_NPROC", 1, kMaxWorldSize)
                            .value_or(local_size.value_or(settings.world_size));
  settings.host_rank =
      Take(options, "", "PTLAUNCH_HOST_RANK", 0, kMaxWorldSize).value_or(settings.local_rank);
  settings.devices_per_node =
      Take(options, "", "NDEV_PER_NODE", 1, kMaxWorldSize).value_or(settings.host_nproc);
  settings.generation = Take(options, "", "PTLAUNCH_GENERATION", 1, INT32_MAX).value_or(1);
  settings.timeout = std::chrono::milliseconds(
      static_cast<int>(1000 * Take(options, "timeout", "PTLAUNCH_TIMEOUT", 0.001, kLongestTimeout)
                                  .value_or(kDefaultTimeout)));
  settings.memory_fraction =
      Take(options, "memory_fraction", "CUDA_MEMORY_FRACTION", 0.001, 1.0).value_or(1);
  if (const auto device = options.extract("device")) {
    settings.use_device = device.mapped() != "none";
    if (settings.use_device) settings.device = Parse("device", device.mapped(), 0, kMaxWorldSize);
  }
  const auto python = options.extract("python");
  settings.python = python ? python.mapped() : Variable("PTLAUNCH_PYTHON");
  settings.socket = Variable("PTLAUNCH_SOCKET");
  settings.own_world = own_world;
  settings.checkpoint_dir = Variable("PTLAUNCH_CHECKPOINT_DIR");
  if (settings.socket.empty() || own_world) {
    settings.checkpoint_keep = Take(options, "", "PTLAUNCH_CHECKPOINT_KEEP", 0, INT32_MAX)
                                   .value_or(settings.checkpoint_keep);
  }

  const bool inherit = Take(options, "inherit_layout", "", 0, 1).value_or(own_world ? 0 : 1) == 1;
  settings.layout = MakeLayout(settings, options, inherit ? LauncherLayout() : Pairs());
  for (const topology::Group& group : settings.layout->groups()) {
    settings.nccl[group.name()] = ReadNcclOptions(options, group.name());
  }
  if (!options.empty()) throw Error(std::format("unknown option '{}'", options.begin()->first));
  return settings;
}

}  // namespace ptlaunch::worker
