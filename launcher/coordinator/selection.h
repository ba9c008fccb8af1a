#ifndef PTLAUNCH_LAUNCHER_COORDINATOR_SELECTION_H_
#define PTLAUNCH_LAUNCHER_COORDINATOR_SELECTION_H_

#include <string>
#include <vector>

#include "launcher/coordinator/seating.h"
#include "lib/topology/spec.h"
#include "proto/messages.pb.h"

namespace ptlaunch::coordinator {

struct Selection {
  std::vector<const v1::AgentState*> members;  // By node rank.
  int mics_intra_size = 0;
  std::string warning;
};

// Takes as many candidates, from the front, as the job allows and its layout fits. The error is
// about the largest number.
topology::Result<Selection> SelectMembers(const v1::Settings& settings,
                                          std::vector<const v1::AgentState*> candidates,
                                          const Seating& seating);

}  // namespace ptlaunch::coordinator

#endif  // PTLAUNCH_LAUNCHER_COORDINATOR_SELECTION_H_
