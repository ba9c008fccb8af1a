#include "lib/store/admission.h"

#include <sys/stat.h>
#include <unistd.h>

#include "absl/strings/str_cat.h"
#include "lib/os/event_loop.h"
#include "lib/os/net.h"
#include "lib/os/process_table.h"

namespace ptlaunch::store {

std::optional<std::string> Admission::FindObjection(const Caller& caller) {
  if (!IsLoopback(caller.address) && !member_addresses_.contains(caller.address))
    return absl::StrCat(caller.address, ", which is no node of this job");
  if (caller.place == Caller::Place::kThisMachine && !RunsTheJob(caller.user))
    return absl::StrCat("user ", caller.user, " of this machine, who runs no worker of this job");
  return std::nullopt;
}

// A worker may change its user, and a container engine runs a worker as root.
bool Admission::RunsTheJob(uid_t user) {
  if (user == geteuid() || user == 0 || users_of_workers_.contains(user)) return true;
  // A stranger must not keep the store busy with scans of /proc.
  if (MonotonicNow() < next_scan_) return false;
  for (const Process& process : Descendants()) {
    if (struct stat folder{}; stat(absl::StrCat("/proc/", process.pid).c_str(), &folder) == 0)
      users_of_workers_.insert(folder.st_uid);
  }
  if (users_of_workers_.contains(user)) return true;
  next_scan_ = MonotonicNow() + absl::Seconds(1);
  return false;
}

}  // namespace ptlaunch::store
