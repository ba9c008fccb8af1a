// The value of --nnodes.
#ifndef PTLAUNCH_LAUNCHER_FLAGS_NODE_COUNT_H_
#define PTLAUNCH_LAUNCHER_FLAGS_NODE_COUNT_H_

#include <optional>

#include "launcher/flags/flags.h"

namespace ptlaunch {

struct NodeCount {
  int min = 1;
  int max = 1;
  // The user wrote MIN:MAX, not N.
  bool is_range = false;
};

// Empty if the flag is absent, or if `flags` has been given an error about its value.
std::optional<NodeCount> ReadNodeCount(FlagReader& flags);

}  // namespace ptlaunch

#endif  // PTLAUNCH_LAUNCHER_FLAGS_NODE_COUNT_H_
