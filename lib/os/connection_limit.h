#ifndef PTLAUNCH_LIB_OS_CONNECTION_LIMIT_H_
#define PTLAUNCH_LIB_OS_CONNECTION_LIMIT_H_

#include <sys/types.h>

#include <string>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "absl/time/time.h"

namespace ptlaunch {

// Keeps one address from taking all connections. Other classes own and close the sockets, so this
// class looks to see which sockets are still open.
class ConnectionLimit {
 public:
  static constexpr int kDefault = 16384;

  explicit ConnectionLimit(int per_address = kDefault) : per_address_(per_address) {}

  bool Admit(int socket);

 private:
  struct Entry {
    std::string address;
    ino_t inode = 0;
  };

  void Forget(Entry& entry);

  int per_address_;
  std::vector<Entry> by_descriptor_;
  absl::flat_hash_map<std::string, int> counts_;
  absl::Duration next_recount_;
};

}  // namespace ptlaunch

#endif  // PTLAUNCH_LIB_OS_CONNECTION_LIMIT_H_
