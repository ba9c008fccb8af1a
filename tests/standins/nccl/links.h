// One rank's connections to the other members of a communicator.
#ifndef PTLAUNCH_TESTS_STANDINS_NCCL_LINKS_H_
#define PTLAUNCH_TESTS_STANDINS_NCCL_LINKS_H_

#include <compare>
#include <cstdint>
#include <map>
#include <mutex>
#include <set>
#include <vector>

#include "tests/standins/nccl/bootstrap.h"
#include "tests/standins/nccl/sockets.h"

namespace standin {

// Each algorithm has links of its own, which are connected when a call first needs them.
enum class Algorithm : uint8_t { kBootstrap, kRing, kTree, kPointToPoint };

// A link carries data one way.
struct Link {
  Algorithm algorithm;
  int from;
  int to;

  auto operator<=>(const Link&) const = default;
};

class Links {
 public:
  Links(Socket listener, std::vector<Member> members, int rank);

  int rank() const { return rank_; }
  int size() const { return static_cast<int>(members_.size()); }
  // The links from the rank before this one, and to the rank after it.
  Link FromPrevious(Algorithm algorithm) const {
    return {algorithm, (rank_ + size() - 1) % size(), rank_};
  }
  Link ToNext(Algorithm algorithm) const { return {algorithm, rank_, (rank_ + 1) % size()}; }

  // Blocks until the other end of each link that is new has asked for that link too.
  void Connect(std::set<Link> wanted, const AbortFlag& aborted);
  const Socket& operator[](const Link& link) const;
  // Whether the link with this descriptor leads to another host.
  bool CrossesHosts(int fd) const;
  void Close();

 private:
  bool CrossesHosts(const Link& link) const;
  void Log(const Link& link) const;

  Socket listener_;
  std::vector<Member> members_;
  int rank_;
  // Links that a peer has dialled, and that no call on this rank has asked for yet.
  std::map<Link, Socket> early_;
  // A call may connect links while a stream's thread uses others.
  mutable std::mutex mutex_;
  std::map<Link, Socket> connected_;
};

}  // namespace standin

#endif  // PTLAUNCH_TESTS_STANDINS_NCCL_LINKS_H_
