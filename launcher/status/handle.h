// How the same user on the same machine finds a job, and is let in without a token.
#ifndef PTLAUNCH_LAUNCHER_STATUS_HANDLE_H_
#define PTLAUNCH_LAUNCHER_STATUS_HANDLE_H_

#include <cstdint>
#include <functional>
#include <mutex>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"
#include "lib/job/credentials.h"
#include "lib/os/listener.h"
#include "lib/os/net.h"
#include "proto/control.pb.h"

namespace ptlaunch::control {

// Gives its handle to each caller that has this process's user id.
class HandleServer {
 public:
  // `on_starved` is called once if the server has no descriptor for its socket or for a caller.
  HandleServer(EventLoop& loop, const std::string& job_id, uint64_t key, const TlsFiles& tls,
               std::function<void(absl::Status)> on_starved, std::string_view slurm_job_id = "");

  // These may be called from any thread.
  void SetCoordinator(const HostPort& address);
  void SetWaiting(const std::string& reason);
  v1::Handle Get() const;

 private:
  mutable std::mutex mutex_;
  v1::Handle handle_;
  std::optional<Listener> listener_;
};

// With an id, only the handles of the nodes that run inside that SLURM job.
std::vector<v1::Handle> FindHandles(std::string_view slurm_job_id = "");

// Blocks. The request gets the handle's key and, if it has one, its job id.
absl::StatusOr<v1::ControlReply> Ask(const v1::Handle& handle, const Tokens& tokens,
                                     v1::ControlRequest request);

}  // namespace ptlaunch::control

#endif  // PTLAUNCH_LAUNCHER_STATUS_HANDLE_H_
