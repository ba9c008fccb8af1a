// How the checkpoint service reaches the rest of the agent.
#ifndef PTLAUNCH_AGENT_CHECKPOINTS_LINK_H_
#define PTLAUNCH_AGENT_CHECKPOINTS_LINK_H_

#include <cstdint>
#include <functional>
#include <string>

#include "absl/status/status.h"
#include "lib/worker/wire.h"
#include "proto/checkpoints.pb.h"

namespace ptlaunch::checkpoints {

struct Link {
  // `slot` is a descriptor for the worker, or -1.
  std::function<void(uint64_t call, const wire::Reply&, int slot)> reply;
  std::function<void(const v1::Holdings&)> report;
  std::function<void(std::string text, bool is_for_job)> say;
  // The launcher lacks something that the service needs.
  std::function<void(const absl::Status&)> give_up;
};

}  // namespace ptlaunch::checkpoints

#endif  // PTLAUNCH_AGENT_CHECKPOINTS_LINK_H_
