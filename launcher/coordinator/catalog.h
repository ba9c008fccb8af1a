// Which checkpoints exist in full in the nodes' memory, according to the nodes' latest states.
#ifndef PTLAUNCH_LAUNCHER_COORDINATOR_CATALOG_H_
#define PTLAUNCH_LAUNCHER_COORDINATOR_CATALOG_H_

#include <map>
#include <vector>

#include "launcher/coordinator/roster.h"
#include "proto/checkpoints.pb.h"

namespace ptlaunch::coordinator {

struct CatalogEntry {
  struct Copies {
    int count = 0;
    // The node that has these ranks comes first, and nodes that are out of contact come last.
    std::vector<const Node*> holders;
  };

  v1::Checkpoint checkpoint;
  // By first rank. Together they hold every rank.
  std::map<int, Copies> shares;
};

// Newest first.
std::vector<CatalogEntry> WholeCheckpoints(const Roster& roster);

}  // namespace ptlaunch::coordinator

#endif  // PTLAUNCH_LAUNCHER_COORDINATOR_CATALOG_H_
