// Keeps the record of each host: its failures, its strikes, and whether the job trusts it. A strike
// is a failure that was blamed on one host alone.
#ifndef PTLAUNCH_LAUNCHER_COORDINATOR_LEDGER_H_
#define PTLAUNCH_LAUNCHER_COORDINATOR_LEDGER_H_

#include <algorithm>
#include <string>
#include <string_view>

#include "lib/rpc/shared_part.h"
#include "proto/messages.pb.h"

namespace ptlaunch::coordinator {

class Ledger {
 public:
  explicit Ledger(int evict_after) : evict_after_(evict_after) {}

  const v1::Ledger& content() const { return content_; }
  // Null if the agent has this version, or keeps no ledger.
  rpc::SharedPart NewsFor(const v1::AgentState& state) const;
  // Takes an agent's copy if that copy is newer.
  void Adopt(const v1::Ledger& copy);

  bool Trusts(std::string_view host) const { return DoubtIn(host) == 0; }
  // The higher, the worse the host. It counts the strikes of a host that has struck out.
  int DoubtIn(std::string_view host) const;
  bool IsEvictedAsSick(std::string_view host) const;
  // Whether one more strike would end the trust in the host.
  bool IsOnLastStrike(std::string_view host) const;

  // A failure of the node rank was blamed on this host alone. `request` is set if the worker has
  // asked for another node by its exit code, and the first strike is then the last.
  void Strike(const v1::Node& host, int node_rank, const std::string& signature,
              const std::string& request);
  // A failure that is the host's, but earns no strike.
  void CountFailure(const v1::Node& host);
  // Many hosts share this failure, so the strikes that it has earned were wrong.
  void Retract(const std::string& signature);
  // A generation has failed, but through no host's fault.
  void EndTrial();
  // Returns false if the host's standing was this bad already.
  bool Distrust(const v1::Node& host, v1::HostRecord::Standing standing, const std::string& reason);

  // The host has lost its ranks, or was sent away. `reason` is used if the record has none.
  void NoteEvicted(const v1::Node& host, int node_rank, const std::string& reason);
  // The host has been given ranks.
  void NoteSeated(std::string_view host);
  // Whether the host is so bad that the job should rather run on fewer nodes.
  bool IsHopeless(std::string_view host) const {
    return DoubtIn(host) >= std::max(1, 2 * evict_after_);
  }
  void SetStreak(v1::Streak streak);

 private:
  const v1::HostRecord* Find(std::string_view host) const;
  v1::HostRecord& Edit(const v1::Node& host);
  void Pardon(v1::HostRecord& record, const std::string& reason) const;
  void Touch();

  int evict_after_;
  v1::Ledger content_;
  mutable rpc::SharedPart shared_;
};

}  // namespace ptlaunch::coordinator

#endif  // PTLAUNCH_LAUNCHER_COORDINATOR_LEDGER_H_
