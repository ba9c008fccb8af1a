#ifndef PTLAUNCH_AGENT_LOGS_OUTPUT_H_
#define PTLAUNCH_AGENT_LOGS_OUTPUT_H_

#include <atomic>
#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <set>
#include <string>
#include <thread>
#include <utility>
#include <vector>

#include "absl/status/statusor.h"
#include "agent/logs/capture.h"
#include "agent/logs/console.h"
#include "agent/logs/console_writers.h"
#include "agent/logs/history_file.h"
#include "agent/logs/log_folder.h"
#include "lib/job/history.h"
#include "lib/job/job.h"
#include "lib/os/event_loop.h"
#include "proto/messages.pb.h"

namespace ptlaunch::agent {

struct WorkerFiles {
  Fd out;  // Unset: the launcher's own stdout.
  Fd err;
  std::string error_file;
};

// Everything that the agent writes to the console or the disk. That happens on a thread of its own,
// so a stalled reader or disk holds up the workers' writes but no heartbeat. The methods return at
// once, take effect in order, and call back on the control loop.
class Output {
 public:
  Output(EventLoop& control, const Job& job, const LogFolder& folder);
  ~Output();

  // Prints "ptlaunch: TEXT" on stderr. May be called from any thread.
  void Say(std::string text);

  // Only for a job with --history. The entry does not wait behind other output.
  void Record(HistoryEntry entry) { history_->Append(std::move(entry)); }

  // Fails only if the workers' pipes cannot be made. Log files are optional.
  void BeginGeneration(const v1::Ticket& ticket,
                       std::function<void(absl::StatusOr<std::vector<WorkerFiles>>)> done);
  // Call it when no process of the generation is left.
  void EndGeneration(std::set<int> failed_ranks,
                     std::function<void(std::map<int, v1::Evidence>)> done);
  // Gives the end of what a worker has written to stderr so far.
  void ReadTail(int local_rank, std::function<void(std::string)> done);
  // Takes effect at once; see ConsoleWriter.
  void SetStopping(bool stopping) { writers_.SetStopping(stopping); }
  // Call it when the terminal's size has changed.
  void Resize();
  // These two say whether a worker has written such output since the last call.
  bool TakeProgress() { return seen_.progress.exchange(false); }
  bool TakeNcclTimeout() { return seen_.nccl_timeout.exchange(false); }
  // Of both streams together.
  ConsoleWriter::Pulse PulseOfReader() const { return writers_.pulse(); }
  // Writes the final files, and removes temporary ones.
  void Finish(Ending ending, Task done);
  // Whether Finish() now only waits for the reader.
  bool has_written_files() const { return has_written_files_; }

 private:
  void Print(const std::string& text);
  absl::StatusOr<std::vector<WorkerFiles>> Begin(const v1::Ticket& ticket);
  void OpenFiltered(Stream stream, const std::vector<std::string>& filters);
  absl::StatusOr<Pipe> MakePipeFor(int local_rank, Stream stream);
  void Connect(const v1::Ticket& ticket, int local_rank, Stream stream, Fd source);
  LogFile OpenLog(const std::string& path);
  void WarnOfLostLogs(const std::string& path, int error);
  bool PassesThrough(int local_rank, Stream stream) const;
  std::map<int, v1::Evidence> End(const std::set<int>& failed_ranks);
  std::string WorkerPath(int local_rank, std::string_view name) const;

  EventLoop& control_;
  const Job& job_;
  const LogFolder& folder_;
  EventLoop loop_;
  ConsoleWriters writers_;
  // Both streams share one console if they lead to the same place.
  std::map<Stream, std::shared_ptr<Console>> consoles_;

  // Set while the console is given one of the launcher's own messages.
  bool is_printing_ = false;
  // The errnos that the user has been warned of. A full disk fails every file of every generation.
  std::set<int> log_errors_;
  std::string attempt_;  // The generation's folder, if files are on.
  std::map<Stream, Console> filtered_files_;
  std::map<std::pair<int, Stream>, Capture> captures_;
  Capture::Seen seen_;
  std::atomic<bool> has_written_files_ = false;
  std::optional<HistoryFile> history_;
  std::thread thread_;
};

}  // namespace ptlaunch::agent

#endif  // PTLAUNCH_AGENT_LOGS_OUTPUT_H_
