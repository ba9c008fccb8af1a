// Finds the ranks that reach collectives later than their peers, step after step.
//
// A rank that has waited for a straggler in one group comes late to its next group. So the time
// that a rank has spent waiting in a step is taken off its lag.
#ifndef PTLAUNCH_LAUNCHER_COORDINATOR_STRAGGLERS_H_
#define PTLAUNCH_LAUNCHER_COORDINATOR_STRAGGLERS_H_

#include <cstdint>
#include <map>
#include <string>
#include <utility>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "absl/time/time.h"
#include "proto/messages.pb.h"

namespace ptlaunch::coordinator {

class Stragglers {
 public:
  void Add(absl::Duration now, const v1::Arrivals& arrivals);
  // The slowest first, without their hostnames. `step_seconds` is 0 if it is not known.
  std::vector<v1::Straggler> Find(double step_seconds) const;

 private:
  struct Arrival {
    double time = 0;
    int rank = 0;
    int step = 0;
  };
  // A collective that some of its members have yet to report.
  struct Collective {
    absl::Duration first_heard;
    std::vector<Arrival> arrivals;
  };
  // The worst of one rank's collectives in one step, in seconds.
  struct Step {
    int number = 0;
    float lag = 0;
    float wait = 0;
  };

  void Compare(std::vector<Arrival>& arrivals);
  Step& StepOf(const Arrival& arrival);

  // By the group's key and the collective's number.
  std::map<std::pair<std::string, int64_t>, Collective> open_;
  absl::Duration next_sweep_;
  // By rank, the latest steps in the order in which they were heard of.
  absl::flat_hash_map<int, std::vector<Step>> steps_;
};

}  // namespace ptlaunch::coordinator

#endif  // PTLAUNCH_LAUNCHER_COORDINATOR_STRAGGLERS_H_
