// The layout that a user asks for, before the number of ranks is known.
#ifndef PTLAUNCH_LIB_TOPOLOGY_SPEC_H_
#define PTLAUNCH_LIB_TOPOLOGY_SPEC_H_

#include <cstdint>
#include <expected>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace ptlaunch::topology {

inline constexpr int kMaxWorldSize = 1 << 24;
inline constexpr int64_t kDefaultSeed = 1024;
inline constexpr std::string_view kDefaultOrder = "tp-cp-ep-dp-pp";
inline constexpr std::string_view kColossalAiOrder = "tp-cp-ep-pp-dp";
// As a MiCS shard size: all of dp.
inline constexpr int kWholeAxis = -1;

struct Spec {
  int tp = 1;
  int pp = 1;
  int cp = 1;
  int ep = 1;
  int dp = 0;  // Always derived. If it is not 0, it is checked too.
  // Fastest axis first. Axes of size 1 may be left out.
  std::string order{kDefaultOrder};
  // Empty, or one of ColossalAI's: 1d, 2d, 2.5d, 3d, sequence.
  std::string tp_mode;
  int tp_depth = 0;  // For 2.5d alone.
  int virtual_pp = 1;
  int mics_shard_size = 0;  // 0 turns MiCS off.
  bool mics_hierarchical = false;
  // If it is not 0, MiCS's hierarchy takes every host to have this many ranks.
  int devices_per_node = 0;
  std::optional<int64_t> seed;
};

struct Error {
  // The flag to change, without its hyphens.
  std::string flag;
  std::string text;
};

template <typename T>
using Result = std::expected<T, Error>;

// "--FLAG VALUE TEXT".
std::unexpected<Error> Refuse(std::string_view flag, const std::string& value,
                              const std::string& text);

// The axes that the order names, in its order.
Result<std::vector<std::string_view>> ParseOrder(std::string_view order);

// The side of the square or cube that the mode arranges tp in, or tp itself.
Result<int> TensorSide(const Spec& spec);

// Finds what is wrong for any number of ranks.
Result<void> Check(const Spec& spec);

}  // namespace ptlaunch::topology

#endif  // PTLAUNCH_LIB_TOPOLOGY_SPEC_H_
