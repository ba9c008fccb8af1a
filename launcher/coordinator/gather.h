// One all-gather: it collects the offers of a group's members, and makes the answer.
#ifndef PTLAUNCH_LAUNCHER_COORDINATOR_GATHER_H_
#define PTLAUNCH_LAUNCHER_COORDINATOR_GATHER_H_

#include <cstddef>
#include <string>
#include <utility>
#include <vector>

#include "lib/rpc/shared_part.h"
#include "lib/topology/group.h"
#include "proto/messages.pb.h"

namespace ptlaunch::coordinator {

class Gather {
 public:
  // The first offer fixes the key, the purpose and the timeout. It must still be added.
  Gather(topology::Group group, const v1::Offer& first);

  const std::string& key() const { return key_; }
  int timeout_ms() const { return timeout_ms_; }
  bool settled() const { return failed() || all_arrived(); }
  bool failed() const { return !error_.empty(); }
  bool all_arrived() const { return arrived_count_ == group_.size(); }
  bool IsMember(int rank) const { return group_.Index(rank) == group_.Index(first_rank_); }
  // The members that have made no offer.
  std::vector<int> MissingRanks() const;

  void Add(const v1::Offer& offer);
  void Fail(const std::string& error);
  void TimeOut();

  // Once it is settled: a Directive that holds the answer alone.
  const rpc::SharedPart& Answer(bool may_pack);

 private:
  topology::Group group_;
  std::string key_;
  int first_rank_;
  std::string purpose_;
  int timeout_ms_;

  std::vector<bool> arrived_;  // By place in the group.
  int arrived_count_ = 0;
  // Places and payloads, without the empty payloads.
  std::vector<std::pair<int, std::string>> payloads_;
  size_t bytes_ = 0;
  bool sizes_differ_ = false;
  std::string error_;
  rpc::SharedPart packed_;
  rpc::SharedPart listed_;
};

}  // namespace ptlaunch::coordinator

#endif  // PTLAUNCH_LAUNCHER_COORDINATOR_GATHER_H_
