// One generation as the coordinator sees it: the members, what they have reported, their exchanges,
// and who is to blame. It is destroyed when the job moves on, so nothing in it needs a reset.
#ifndef PTLAUNCH_LAUNCHER_COORDINATOR_GENERATION_H_
#define PTLAUNCH_LAUNCHER_COORDINATOR_GENERATION_H_

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "absl/time/time.h"
#include "launcher/coordinator/exchanges.h"
#include "launcher/coordinator/timekeeper.h"
#include "launcher/coordinator/training.h"
#include "launcher/coordinator/watch.h"
#include "lib/failure/blame.h"
#include "proto/messages.pb.h"

namespace ptlaunch::coordinator {

class Generation {
 public:
  enum class Stage : uint8_t { kOpeningStore, kRunning, kStopping };

  struct Member {
    v1::Ticket ticket;
    int nproc = 0;
    // The node has no process of this generation left.
    bool ended = false;
  };

  // The ranks that have failed by themselves in one way.
  struct Likeness {
    int ranks = 0;
    std::string first_host;
    bool on_several_hosts = false;
  };

  // `shared` is any ticket of the generation. With `open_store`, no worker has started yet. Without
  // it, an earlier coordinator has started the generation.
  Generation(absl::Duration now, v1::Ticket shared,
             std::optional<v1::Directive::OpenStore> open_store);

  Stage stage() const;
  const v1::Ticket& shared() const { return shared_; }
  int64_t number() const { return shared_.generation(); }
  int size() const { return shared_.node_count(); }
  absl::Duration began() const { return began_; }
  Blame& blame() { return blame_; }
  const Blame& blame() const { return blame_; }
  Exchanges& exchanges() { return exchanges_; }
  const Exchanges& exchanges() const { return exchanges_; }
  Watch& watch() { return watch_; }
  const Watch& watch() const { return watch_; }
  const Training& training() const { return training_; }
  Timekeeper& timekeeper() { return timekeeper_; }

  void AddMember(const v1::AgentState& state, v1::Ticket ticket);
  const Member& member(AgentId id) const { return members_.at(id); }
  // The member has left or was lost. `last` is its last state.
  void RemoveMember(const v1::AgentState& last);
  // Gives up on the `absent` members that never reported to this coordinator. They count as ended,
  // and their ranks as exited.
  void WriteOff(int absent);

  // Before the start, node rank 0 opens the store and reports its port.
  const v1::Directive::OpenStore& open_store() const { return *open_store_; }
  void TakeStorePort(const v1::AgentState& state);
  bool store_is_open() const { return store_port_.has_value(); }
  void Start();

  // Takes all but the failures from a member's state, which must be about this generation.
  void TakeReport(absl::Duration now, const v1::AgentState& state);
  void ExpireExchanges(absl::Duration now);

  // Leaves the other workers alone after a failure, to see whether they fail in the same way.
  void LookAgainUntil(absl::Duration time) { second_look_ends_ = time; }
  // Returns true once, when that time has come.
  bool EndSecondLookIfDue(absl::Duration now);
  // Whether the workers must be left alone for now, although the generation has failed.
  bool holds() const { return watch_.holds() || second_look_ends_; }
  // It counts the members that have ended.
  Likeness LikenessOf(const std::string& signature) const;

  int ended_count() const { return ended_count_; }
  bool all_ended() const { return ended_count_ == size(); }
  bool succeeded() const { return succeeded_count_ == size(); }
  // The members that are still in the job.
  int present_count() const { return static_cast<int>(members_.size()); }
  // Its entry in the history, without the time and the cause of its end.
  v1::Generation Summary(absl::Duration now) const;
  // Adds where the generation's time has gone. `entry` must have its end and cause, if there is
  // one.
  void Account(int64_t unix_millis, v1::Generation& entry) const;

 private:
  void MarkEnded(Member& member, const v1::AgentState& state);
  void MarkExited(int64_t rank);

  v1::Ticket shared_;
  absl::Duration began_;
  std::optional<v1::Directive::OpenStore> open_store_;
  std::optional<int> store_port_;
  absl::flat_hash_map<AgentId, Member> members_;
  int ended_count_ = 0;
  int succeeded_count_ = 0;
  int stopped_ranks_ = 0;
  int failed_ranks_ = 0;
  std::vector<bool> exited_;                               // By rank.
  absl::flat_hash_map<std::string, Likeness> likenesses_;  // By signature.
  std::optional<absl::Duration> second_look_ends_;
  Exchanges exchanges_;
  Blame blame_;
  Watch watch_;
  Training training_;
  Timekeeper timekeeper_;
};

}  // namespace ptlaunch::coordinator

#endif  // PTLAUNCH_LAUNCHER_COORDINATOR_GENERATION_H_
