// Appends to the --history file, on a thread of its own, so that a slow disk delays no restart.
#ifndef PTLAUNCH_AGENT_LOGS_HISTORY_FILE_H_
#define PTLAUNCH_AGENT_LOGS_HISTORY_FILE_H_

#include <functional>
#include <memory>
#include <string>

#include "absl/status/status.h"
#include "lib/failure/history_entry.h"
#include "lib/job/job.h"
#include "lib/os/task_thread.h"

namespace ptlaunch::agent {

// Refuses a file that holds something other than a history, since appending would damage it.
absl::Status CheckHistoryFile(const std::string& path);

class HistoryFile {
 public:
  // `say` is called on the file's thread.
  HistoryFile(const Job& job, std::function<void(std::string)> say)
      : job_(job), say_(std::move(say)) {}

  void Append(HistoryEntry entry);
  // Blocks until all entries are written, or for a few seconds.
  void Flush();

 private:
  const Job& job_;
  std::function<void(std::string)> say_;
  bool has_warned_ = false;
  TaskThread thread_;
};

}  // namespace ptlaunch::agent

#endif  // PTLAUNCH_AGENT_LOGS_HISTORY_FILE_H_
