// How the ranks of a new communicator find each other. As in NCCL, a unique ID is the address of a
// single-use server, the root, which is a thread in the process that made the ID.
#ifndef PTLAUNCH_TESTS_STANDINS_NCCL_BOOTSTRAP_H_
#define PTLAUNCH_TESTS_STANDINS_NCCL_BOOTSTRAP_H_

#include <nccl.h>

#include <cstddef>
#include <vector>

#include "tests/standins/nccl/sockets.h"

namespace standin {

struct Member {
  // Where it accepts links from other members.
  sockaddr_in address;
  // A hash of NCCL_HOSTID, or else of the hostname.
  size_t host;
  int pci_bus;
};

// Describes the calling thread's GPU, and `listener`.
Member Myself(const Socket& listener);

ncclUniqueId StartRoot();

// Returns all members, by rank, once all have called it. It has no time limit.
std::vector<Member> CheckIn(const ncclUniqueId& id, int size, int rank, const Member& own);

}  // namespace standin

#endif  // PTLAUNCH_TESTS_STANDINS_NCCL_BOOTSTRAP_H_
