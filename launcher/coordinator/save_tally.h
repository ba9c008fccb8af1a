// Follows the saves of one generation: which is the newest that is safe, which rank holds up the
// next, and whether all ranks save the same steps. A report costs no pass over the members.
#ifndef PTLAUNCH_LAUNCHER_COORDINATOR_SAVE_TALLY_H_
#define PTLAUNCH_LAUNCHER_COORDINATOR_SAVE_TALLY_H_

#include <cstdint>
#include <map>
#include <optional>
#include <set>
#include <string>
#include <tuple>
#include <utility>

#include "lib/job/ids.h"
#include "proto/checkpoints.pb.h"

namespace ptlaunch::coordinator {

class SaveTally {
 public:
  explicit SaveTally(int node_count) : node_count_(node_count) {}

  // `holdings` must be a member's, and about this generation.
  void TakeReport(AgentId id, const v1::Holdings& holdings);
  void NoteGone(AgentId id);

  // The generation's newest save that every member has replicated.
  const std::optional<v1::Checkpoint>& safe() const { return safe_; }
  // The newest save that any rank has made.
  std::optional<v1::Checkpoint> newest() const {
    return saves_.empty() ? safe_ : saves_.rbegin()->second.checkpoint;
  }
  // A rank that lacks a save which another rank has made.
  std::optional<int> laggard() const;
  // Empty while saves can still become safe.
  const std::string& error() const { return error_; }
  // Set if the laggard will never make that save. With `all_exited`, no rank will save again.
  std::string DescribeExit(bool all_exited) const;
  int64_t wanted_on_disk() const { return wanted_on_disk_; }
  int64_t waited_ms() const { return waited_ms_; }

 private:
  // The saves of a node's slowest rank, whether that rank is still alive, and the rank.
  using Position = std::tuple<int64_t, bool, int>;
  struct Member {
    int64_t replicated = 0;
    Position position;
  };
  struct Save {
    v1::Checkpoint checkpoint;
    int rank = 0;
  };

  void NoteSave(const v1::Checkpoint& checkpoint, int rank);
  void Update(AgentId id, const Member& member);

  int node_count_;
  std::map<AgentId, Member> members_;
  std::multiset<int64_t> replicated_;
  std::multiset<Position> positions_;
  // Those that are not safe yet, by serial.
  std::map<int64_t, Save> saves_;
  std::optional<v1::Checkpoint> safe_;
  std::string error_;
  int64_t wanted_on_disk_ = 0;
  int64_t waited_ms_ = 0;
};

}  // namespace ptlaunch::coordinator

#endif  // PTLAUNCH_LAUNCHER_COORDINATOR_SAVE_TALLY_H_
