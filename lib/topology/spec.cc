#include "lib/topology/spec.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <ranges>
#include <utility>

namespace ptlaunch::topology {
namespace {

using std::to_string;

constexpr auto kAxes = std::to_array<std::string_view>({"tp", "cp", "ep", "dp", "pp"});

int64_t Power(int64_t base, int exponent) {
  return exponent == 0 ? 1 : base * Power(base, exponent - 1);
}

Result<void> CheckRanges(const Spec& spec) {
  struct Range {
    std::string_view flag;
    int value;
    int min;
  };
  for (const auto& [flag, value, min] : {Range{"tp", spec.tp, 1},
                                         {"pp", spec.pp, 1},
                                         {"cp", spec.cp, 1},
                                         {"ep", spec.ep, 1},
                                         {"dp", spec.dp, 0},
                                         {"tp-depth", spec.tp_depth, 0},
                                         {"virtual-pp", spec.virtual_pp, 1},
                                         {"mics-shard-size", spec.mics_shard_size, kWholeAxis}}) {
    if (value < min || value > kMaxWorldSize) {
      return Refuse(flag, to_string(value), "is not a size from 1 to " + to_string(kMaxWorldSize));
    }
  }
  return {};
}

Result<void> CheckOrder(const Spec& spec) {
  const auto order = ParseOrder(spec.order);
  if (!order) return std::unexpected(order.error());
  for (const auto& [axis, size] :
       {std::pair{"tp", spec.tp}, {"cp", spec.cp}, {"ep", spec.ep}, {"pp", spec.pp}}) {
    if (size > 1 && !std::ranges::contains(*order, axis)) {
      return Refuse("order", spec.order,
                    "leaves out " + std::string(axis) + ", which has size " + to_string(size));
    }
  }
  // Otherwise a rank's stage in the dense grid would differ from its stage in the expert grid.
  if (spec.pp > 1 && order->back() != "pp" && spec.cp != spec.ep) {
    return Refuse("order", spec.order,
                  "does not end in pp, so --cp (" + to_string(spec.cp) + ") must equal --ep (" +
                      to_string(spec.ep) + "); or put pp last");
  }
  return {};
}

}  // namespace

std::unexpected<Error> Refuse(std::string_view flag, const std::string& value,
                              const std::string& text) {
  const std::string name(flag);
  return std::unexpected(
      Error{name, "--" + name + " " + (value.empty() ? "" : value + " ") + text});
}

Result<std::vector<std::string_view>> ParseOrder(std::string_view order) {
  std::vector<std::string_view> axes;
  for (const auto part : std::views::split(order, '-')) {
    const auto* axis = std::ranges::find(kAxes, std::string_view(part));
    if (axis == kAxes.end() || std::ranges::contains(axes, *axis)) {
      axes.clear();
      break;
    }
    axes.push_back(*axis);
  }
  if (!axes.empty()) return axes;
  return Refuse("order", std::string(order),
                "must name each of tp, cp, ep, dp and pp at most once, fastest first, as in " +
                    std::string(kDefaultOrder));
}

Result<int> TensorSide(const Spec& spec) {
  const std::string& mode = spec.tp_mode;
  const int dimensions = mode == "3d" ? 3 : mode == "2d" || mode == "2.5d" ? 2 : 1;
  if (dimensions == 1 && !mode.empty() && mode != "1d" && mode != "sequence") {
    return Refuse("tp-mode", mode, "is not one of 1d, 2d, 2.5d, 3d, sequence");
  }
  if (mode == "2.5d" && spec.tp_depth == 0) return Refuse("tp-mode", mode, "needs --tp-depth");
  if (mode != "2.5d" && spec.tp_depth != 0) {
    return Refuse("tp-depth", to_string(spec.tp_depth), "goes only with --tp-mode 2.5d");
  }
  const int depth = std::max(spec.tp_depth, 1);
  const auto side =
      static_cast<int>(std::lround(std::pow(1.0 * spec.tp / depth, 1.0 / dimensions)));
  if (Power(side, dimensions) * depth == spec.tp) return side;

  const std::string shape = mode == "3d"   ? "a cube"
                            : mode == "2d" ? "a square"
                                           : "--tp-depth times a square";
  return Refuse("tp", to_string(spec.tp), "is not " + shape + ", as --tp-mode " + mode + " needs");
}

Result<void> Check(const Spec& spec) {
  if (auto ranges = CheckRanges(spec); !ranges) return ranges;
  if (auto order = CheckOrder(spec); !order) return order;
  if (auto side = TensorSide(spec); !side) return std::unexpected(side.error());
  if (spec.mics_hierarchical && spec.mics_shard_size == 0) {
    return Refuse("mics-hierarchical", "", "needs --mics-shard-size");
  }
  return {};
}

}  // namespace ptlaunch::topology
