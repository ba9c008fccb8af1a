// What an agent says and does as it exits.
#ifndef PTLAUNCH_AGENT_CORE_EPILOGUE_H_
#define PTLAUNCH_AGENT_CORE_EPILOGUE_H_

#include <string>
#include <vector>

#include "agent/core/chronicle.h"
#include "agent/core/departure.h"
#include "agent/core/local_generation.h"
#include "agent/core/step_tally.h"

namespace ptlaunch::agent {

struct Epilogue {
  // It must have an outcome.
  const Departure& departure;
  const Chronicle& chronicle;
  // Null if the node has never been a member.
  const LocalGeneration* generation = nullptr;
  // Null unless that generation had workers on this node.
  const StepTally* steps = nullptr;
  const v1::Ticket& newest_ticket;
  const Config& config;
  // On the monotonic clock.
  absl::Duration now;
  bool is_in_contact = false;
  bool was_admitted = false;
  bool lost_coordinator = false;

  // The last of them is the Exit.
  std::vector<Effect> Effects() const;
};

}  // namespace ptlaunch::agent

#endif  // PTLAUNCH_AGENT_CORE_EPILOGUE_H_
