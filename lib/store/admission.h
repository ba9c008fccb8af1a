#ifndef PTLAUNCH_LIB_STORE_ADMISSION_H_
#define PTLAUNCH_LIB_STORE_ADMISSION_H_

#include <sys/types.h>

#include <optional>
#include <set>
#include <string>
#include <vector>

#include "absl/container/flat_hash_set.h"
#include "absl/time/time.h"
#include "lib/os/caller.h"

namespace ptlaunch::store {

// Whom the store serves. PyTorch's protocol has no place for a token, so a caller on another
// machine is judged by its address, and a caller on this machine also by its user.
class Admission {
 public:
  explicit Admission(const std::vector<std::string>& member_addresses)
      : member_addresses_(member_addresses.begin(), member_addresses.end()) {}

  // Describes the caller, if it must be refused.
  std::optional<std::string> FindObjection(const Caller& caller);

 private:
  bool RunsTheJob(uid_t user);

  absl::flat_hash_set<std::string> member_addresses_;
  std::set<uid_t> users_of_workers_;
  absl::Duration next_scan_ = -absl::InfiniteDuration();
};

}  // namespace ptlaunch::store

#endif  // PTLAUNCH_LIB_STORE_ADMISSION_H_
