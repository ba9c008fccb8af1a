// A worker's arguments and environment: torchrun's contract, and ptlaunch's additions.
#ifndef PTLAUNCH_AGENT_PROCESS_WORKER_SETUP_H_
#define PTLAUNCH_AGENT_PROCESS_WORKER_SETUP_H_

#include <string>
#include <vector>

#include "lib/job/job.h"
#include "proto/messages.pb.h"

namespace ptlaunch::agent {

std::vector<std::string> WorkerArguments(const Job& job, int local_rank);

struct WorkerPlaces {
  std::string error_file;
  // Empty where gloo's own choice is reachable.
  std::string gloo_interface;
  std::string socket;
};
StringMap WorkerEnvironment(const Job& job, const v1::Ticket& ticket, int local_rank,
                            const WorkerPlaces& places);

}  // namespace ptlaunch::agent

#endif  // PTLAUNCH_AGENT_PROCESS_WORKER_SETUP_H_
