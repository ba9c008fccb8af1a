// The words in which an agent tells how a worker, a generation or the job ended.
#ifndef PTLAUNCH_LIB_FAILURE_REPORT_H_
#define PTLAUNCH_LIB_FAILURE_REPORT_H_

#include <span>
#include <string>

#include "proto/messages.pb.h"

namespace ptlaunch {

struct WorkerExited {
  int local_rank = 0;
  int pid = 0;
  int exit_code = 0;
  int signal = 0;
  // Why its program never ran, if so.
  std::string start_error;
  // It was still running when the agent told it to stop, so it is not to blame.
  bool stopped = false;
  v1::Symptom symptom = v1::NO_SYMPTOM;

  bool ok() const { return exit_code == 0 && signal == 0; }
};

v1::Cause CauseOf(const WorkerExited& exited, int rank, const std::string& hostname,
                  const std::string& device);

// For a worker that has raised an error of its own, but has not exited yet.
v1::Cause CauseOfRaising(const std::string& traceback, int rank, int local_rank,
                         const std::string& hostname, const std::string& device);

// " [2031-05-04 13:20:07 CEST]", to follow a failure. Empty for 0.
std::string When(int64_t unix_millis);

// What happened, with the evidence.
std::string DescribeCause(const v1::Cause& cause);

// In this function and in DescribeEnd(), `unix_millis` is the time to show, or 0 to show none.
std::string DescribeRestart(const v1::Generation& ended, int max_restarts, int64_t unix_millis = 0);
// The option that leaves these hosts out of the next job. SLURM may know a host by another name
// than its hostname, and sbatch accepts only SLURM's name.
std::string ExcludeOption(std::span<const v1::HostRecord> hosts);
// The failures by host, and the option that leaves the evicted hosts out of the next submission.
std::string DescribeHosts(const v1::Ledger& ledger);
std::string DescribeEnd(const v1::Cause& cause, const v1::Generation& last,
                        int64_t unix_millis = 0);

}  // namespace ptlaunch

#endif  // PTLAUNCH_LIB_FAILURE_REPORT_H_
