#include "lib/os/connection_limit.h"

#include <sys/stat.h>

#include "lib/os/event_loop.h"
#include "lib/os/net.h"

namespace ptlaunch {
namespace {

ino_t Inode(int fd) {
  struct stat status{};
  return fstat(fd, &status) == 0 ? status.st_ino : 0;
}

}  // namespace

bool ConnectionLimit::Admit(int socket) {
  if (socket >= std::ssize(by_descriptor_)) by_descriptor_.resize(socket + 1);
  Forget(by_descriptor_[socket]);
  const std::string address = PeerEnd(socket).host;
  if (counts_[address] >= per_address_ && MonotonicNow() >= next_recount_) {
    next_recount_ = MonotonicNow() + absl::Milliseconds(200);
    for (int fd = 0; fd < std::ssize(by_descriptor_); ++fd) {
      if (by_descriptor_[fd].inode != 0 && by_descriptor_[fd].inode != Inode(fd))
        Forget(by_descriptor_[fd]);
    }
  }
  if (counts_[address] >= per_address_) return false;
  ++counts_[address];
  by_descriptor_[socket] = {address, Inode(socket)};
  return true;
}

void ConnectionLimit::Forget(Entry& entry) {
  if (entry.inode != 0 && --counts_[entry.address] == 0) counts_.erase(entry.address);
  entry = {};
}

}  // namespace ptlaunch
