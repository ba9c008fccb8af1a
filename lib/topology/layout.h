// Every group of a job, from its spec and its number of ranks. Nothing here grows with that number.
//
// There are two grids over the same ranks, as in Megatron-LM. The dense one has the axes tp, cp, dp
// and pp. The expert one has ep in place of cp, and expert_dp takes what is left, so ep is no extra
// factor of the world.
#ifndef PTLAUNCH_LIB_TOPOLOGY_LAYOUT_H_
#define PTLAUNCH_LIB_TOPOLOGY_LAYOUT_H_

#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "lib/topology/group.h"
#include "lib/topology/spec.h"

namespace ptlaunch::topology {

class Layout {
 public:
  // MiCS's hierarchy depends on the hosts, so its two groups exist only if `mics_intra_size` is
  // given; Fit() works it out. `world_text` is how errors name the ranks, as in "16 ranks (2 nodes
  // x 8)".
  static Result<Layout> Create(const Spec& spec, int world_size, int mics_intra_size = 0,
                               std::string world_text = "");

  const Spec& spec() const { return spec_; }
  int world_size() const { return world_size_; }
  int mics_intra_size() const { return mics_intra_size_; }
  const Axis& dp_axis() const { return dense_.dp; }

  // In a fixed order, the same on every rank.
  const std::vector<Group>& groups() const { return groups_; }
  const Group* Find(std::string_view name) const;
  // Any product of one grid's axes, such as {"tp", "dp"} or {"tp", "ep", "pp"}.
  std::optional<Group> Product(std::span<const std::string_view> axes) const;

  // With a virtual stage, the pipeline begins in the first rank's first and ends in the last
  // rank's last. Without one, virtual stages are ignored.
  bool IsFirstStage(int rank, std::optional<int> virtual_stage = std::nullopt) const;
  bool IsLastStage(int rank, std::optional<int> virtual_stage = std::nullopt) const;

  // The data seed is the same on all ranks. The tensor seed is shared by data replicas only.
  int64_t DataSeed() const { return spec_.seed.value_or(kDefaultSeed); }
  int64_t TensorSeed(int rank) const;

  // DeepSpeed's span_nodes: how many whole hosts of this size a shard group spans.
  int MicsSpanNodes(int ranks_per_host) const;

 private:
  struct Grid {
    Axis tp, split, dp, pp;  // `split` is cp or ep.
  };

  Layout(Spec spec, int world_size, std::string world_text)
      : spec_(std::move(spec)), world_size_(world_size), world_text_(std::move(world_text)) {}

  Result<Grid> MakeGrid(std::string_view split_name, int split_size) const;
  void AddTensorGroups(int side);
  Result<void> AddMicsGroups(int intra_size);
  void Add(std::string name, std::vector<Axis> axes);

  Spec spec_;
  int world_size_;
  std::string world_text_;
  int mics_intra_size_ = 0;
  Grid dense_;
  Grid expert_;
  std::vector<Group> groups_;
};

// The names that groups() will have for a spec that passes Check().
std::vector<std::string> GroupNames(const Spec& spec);

}  // namespace ptlaunch::topology

#endif  // PTLAUNCH_LIB_TOPOLOGY_LAYOUT_H_
