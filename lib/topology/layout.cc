#include "lib/topology/layout.h"

#include <algorithm>
#include <array>
#include <utility>

namespace ptlaunch::topology {

using std::to_string;

Result<Layout> Layout::Create(const Spec& spec, int world_size, int mics_intra_size,
                              std::string world_text) {
  if (auto valid = Check(spec); !valid) return std::unexpected(valid.error());
  if (world_size < 1 || world_size > kMaxWorldSize) {
    return std::unexpected(
        Error{"nnodes", "a job has 1 to " + to_string(kMaxWorldSize) + " ranks"});
  }
  if (world_text.empty()) world_text = to_string(world_size) + " ranks";
  Layout layout(spec, world_size, std::move(world_text));
  const auto dense = layout.MakeGrid("cp", spec.cp);
  if (!dense) return std::unexpected(dense.error());
  const auto expert = layout.MakeGrid("ep", spec.ep);
  if (!expert) return std::unexpected(expert.error());
  if (spec.pp > 1 && dense->pp != expert->pp) {
    return Refuse("order", spec.order,
                  "has pp between cp and ep, so an expert group would mix pipeline stages; put "
                  "both on one side of it");
  }
  layout.dense_ = *dense;
  layout.expert_ = *expert;
  const auto& [tp, cp, dp, pp] = *dense;
  if (spec.dp != 0 && spec.dp != dp.size) {
    return Refuse("dp", to_string(spec.dp),
                  "is not the " + to_string(dp.size) + " that the other sizes leave of " +
                      layout.world_text_);
  }

  layout.Add("world", {{1, world_size}});
  layout.Add("tp", {tp});
  layout.Add("cp", {cp});
  layout.Add("dp", {dp});
  layout.Add("pp", {pp});
  layout.Add("ep", {expert->split});
  layout.Add("expert_dp", {expert->dp});
  layout.Add("dp_cp", {dp, cp});
  layout.Add("model", {tp, pp});
  layout.AddTensorGroups(*TensorSide(spec));
  if (auto mics = layout.AddMicsGroups(mics_intra_size); !mics)
    return std::unexpected(mics.error());
  return layout;
}

Result<Layout::Grid> Layout::MakeGrid(std::string_view split_name, int split_size) const {
  int left = world_size_;
  std::string taken;
  for (const auto& [flag, size] : {std::pair<std::string_view, int>{"tp", spec_.tp},
                                   {"pp", spec_.pp},
                                   {split_name, split_size}}) {
    if (left % size != 0) {
      return Refuse(
          flag, to_string(size),
          "does not divide " +
              (taken.empty() ? "" : "the " + to_string(left) + " left by" + taken + " of ") +
              world_text_);
    }
    left /= size;
    if (size > 1) taken += " --" + std::string(flag) + " " + to_string(size);
  }
  Grid grid{{1, spec_.tp}, {1, split_size}, {1, left}, {1, spec_.pp}};
  const std::vector<std::string_view> order = *ParseOrder(spec_.order);
  if (left > 1 && !std::ranges::contains(order, "dp")) {
    return Refuse("order", spec_.order,
                  "leaves out dp, which has size " + to_string(left) + " with " + world_text_);
  }
  const auto axes = std::to_array<std::pair<std::string_view, Axis*>>(
      {{"tp", &grid.tp}, {split_name, &grid.split}, {"dp", &grid.dp}, {"pp", &grid.pp}});
  int stride = 1;
  for (const std::string_view name : order) {
    for (const auto& [axis_name, axis] : axes) {
      if (axis_name == name) axis->stride = std::exchange(stride, stride * axis->size);
    }
  }
  return grid;
}

// ColossalAI's modes fold tp into a square or a cube, and take its rows, columns and planes.
void Layout::AddTensorGroups(int side) {
  const std::string& mode = spec_.tp_mode;
  const Axis tp = dense_.tp;
  if (mode == "1d") Add("1d", {tp});
  if (mode == "sequence") {
    Add("sequence", {tp});
    Add("sequence_dp", {tp, dense_.split, dense_.dp});  // One whole pipeline stage.
  }
  if (mode != "2d" && mode != "2.5d" && mode != "3d") return;
  const Axis row = tp.Part(1, side);
  const Axis column = tp.Part(side, side);
  const Axis depth = tp.Part(side * side, tp.size / (side * side));
  if (mode == "2d") {
    Add("2d_row", {row});
    Add("2d_col", {column});
  } else if (mode == "2.5d") {
    Add("2p5d_row", {row});
    Add("2p5d_col", {column});
    Add("2p5d_dep", {depth});
    Add("2p5d_xz", {column, depth});
  } else {
    Add("3d_weight", {row});
    Add("3d_input", {column});
    Add("3d_output", {depth});
    Add("3d_input_x_weight", {row, column});
    Add("3d_output_x_weight", {row, depth});
  }
}

Result<void> Layout::AddMicsGroups(int intra_size) {
  if (spec_.mics_shard_size == 0) return {};
  const Axis dp = dense_.dp;
  const int shard = spec_.mics_shard_size == kWholeAxis ? dp.size : spec_.mics_shard_size;
  if (dp.size % shard != 0) {
    return Refuse("mics-shard-size", to_string(shard),
                  "does not divide dp, which is " + to_string(dp.size) + " with " + world_text_);
  }
  Add("mics_shard", {dp.Part(1, shard)});
  Add("mics_replicate", {dp.Part(shard, dp.size / shard)});
  if (!spec_.mics_hierarchical || intra_size == 0) return {};
  if (intra_size < 0 || shard % intra_size != 0) {
    return Refuse("mics-shard-size", to_string(shard),
                  "does not split evenly over the hosts of " + world_text_);
  }
  mics_intra_size_ = intra_size;
  Add("mics_intra_node", {dp.Part(1, intra_size)});
  Add("mics_inter_node", {dp.Part(intra_size, shard / intra_size)});
  return {};
}

void Layout::Add(std::string name, std::vector<Axis> axes) {
  groups_.emplace_back(std::move(name), std::move(axes));
}

const Group* Layout::Find(std::string_view name) const {
  const auto group = std::ranges::find(groups_, name, &Group::name);
  return group == groups_.end() ? nullptr : &*group;
}

std::optional<Group> Layout::Product(std::span<const std::string_view> axes) const {
  const auto from = [axes](const Grid& grid, std::string_view split,
                           std::string_view dp) -> std::optional<Group> {
    std::vector<Axis> chosen;
    std::string name;
    for (const auto& [axis_name, axis] : {std::pair<std::string_view, Axis>{"tp", grid.tp},
                                          {split, grid.split},
                                          {dp, grid.dp},
                                          {"pp", grid.pp}}) {
      if (!std::ranges::contains(axes, axis_name)) continue;
      chosen.push_back(axis);
      name += (name.empty() ? "" : "-") + std::string(axis_name);
    }
    if (chosen.size() != axes.size()) return std::nullopt;
    return Group(name, chosen);
  };
  return from(dense_, "cp", "dp").or_else([&] { return from(expert_, "ep", "expert_dp"); });
}

bool Layout::IsFirstStage(int rank, std::optional<int> virtual_stage) const {
  return dense_.pp.Coordinate(rank) == 0 && virtual_stage.value_or(0) == 0;
}

bool Layout::IsLastStage(int rank, std::optional<int> virtual_stage) const {
  const int last = spec_.virtual_pp - 1;
  return dense_.pp.Coordinate(rank) == spec_.pp - 1 && virtual_stage.value_or(last) == last;
}

int64_t Layout::TensorSeed(int rank) const {
  constexpr int64_t kStageOffset = 1024;
  return DataSeed() + dense_.tp.Coordinate(rank) + (kStageOffset * dense_.pp.Coordinate(rank));
}

int Layout::MicsSpanNodes(int ranks_per_host) const {
  const Group* shard = Find("mics_shard");
  return shard == nullptr
             ? 0
             : std::min(shard->size(), shard->size() * dense_.dp.stride / ranks_per_host);
}

std::vector<std::string> GroupNames(const Spec& spec) {
  // The names do not depend on the sizes, so the smallest layout of the same kind has them all.
  const Spec smallest{.tp_mode = spec.tp_mode,
                      .tp_depth = std::min(spec.tp_depth, 1),
                      .mics_shard_size = spec.mics_shard_size == 0 ? 0 : 1,
                      .mics_hierarchical = spec.mics_hierarchical};
  std::vector<std::string> names;
  if (const auto layout = Layout::Create(smallest, 1, 1)) {
    for (const Group& group : layout->groups()) names.push_back(group.name());
  }
  return names;
}

}  // namespace ptlaunch::topology
