#ifndef PTLAUNCH_LAUNCHER_NODE_NODE_H_
#define PTLAUNCH_LAUNCHER_NODE_NODE_H_

#include "agent/logs/log_folder.h"
#include "agent/process/keeper.h"
#include "lib/job/job.h"
#include "lib/job/node_life.h"

namespace ptlaunch {

// The agent process: an agent, its link to the coordinator and, on the hosting node, the
// coordinator itself. It ends the process.
[[noreturn]] void RunNode(const Job& job, const agent::LogFolder& logs, agent::KeeperLink keeper,
                          NodeLife& life);

}  // namespace ptlaunch

#endif  // PTLAUNCH_LAUNCHER_NODE_NODE_H_
