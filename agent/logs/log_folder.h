// torchrun's layout of log files:
//
//   FOLDER/JOBID_XXXXXX/attempt_RESTARTS/LOCAL_RANK/{stdout.log,stderr.log,error.json}
//
// That layout shows neither the host nor the global rank, so each log file has a link beside it:
//
//   rankRANK.HOST.{out,err}
#ifndef PTLAUNCH_AGENT_LOGS_LOG_FOLDER_H_
#define PTLAUNCH_AGENT_LOGS_LOG_FOLDER_H_

#include <cstdint>
#include <expected>
#include <string>

#include "absl/status/statusor.h"
#include "lib/job/job.h"

namespace ptlaunch::agent {

class LogFolder {
 public:
  // Makes this agent's own folder, unless the job has files turned off. A wrong path is an error. A
  // disk that is full or read-only is not, and the job then runs without files.
  static absl::StatusOr<LogFolder> Create(const Logging& logging, const std::string& job_id);

  // Empty if files are off.
  const std::string& path() const { return path_; }
  // Why files are off although the user asked for them, or empty.
  const std::string& warning() const { return warning_; }
  // The user asked for files, so they stay after the job.
  bool kept() const { return kept_; }

  // Makes a generation's folder, with one for each worker. It never reuses a folder. The error is
  // an errno.
  std::expected<std::string, int> MakeAttempt(int restarts_used, int64_t generation,
                                              int nproc) const;

  // Removes the folder if nobody asked for it, or if no generation ran.
  void CleanUp() const;

 private:
  std::string path_;
  std::string warning_;
  bool kept_ = false;
};

// A file system may have no links, and the job then does without them.
void LinkByRank(const std::string& file, int rank, std::string hostname, Stream stream);

}  // namespace ptlaunch::agent

#endif  // PTLAUNCH_AGENT_LOGS_LOG_FOLDER_H_
