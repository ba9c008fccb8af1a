// Which transports NCCL chose. NCCL has no call that tells, so this reads its log.
#ifndef PTLAUNCH_LAUNCHER_COMMANDS_CHECK_TRANSPORT_H_
#define PTLAUNCH_LAUNCHER_COMMANDS_CHECK_TRANSPORT_H_

#include <string>
#include <vector>

#include "launcher/commands/check/findings.h"

namespace ptlaunch::check {

// Sends NCCL's log to a file in memory. It must be made before NCCL's first call. If the user has
// set NCCL_DEBUG, the destructor passes the log on to where NCCL would have written it.
class NcclLog {
 public:
  NcclLog();
  NcclLog(const NcclLog&) = delete;
  ~NcclLog();

  std::vector<std::string> Lines() const;

 private:
  std::string users_level_;
  std::string users_file_;
  std::string path_;
};

// For after the all-reduces. Every rank calls it.
void CheckTransport(const NcclLog& log, Findings& findings);

}  // namespace ptlaunch::check

#endif  // PTLAUNCH_LAUNCHER_COMMANDS_CHECK_TRANSPORT_H_
