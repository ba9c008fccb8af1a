// Watches the GPUs and the InfiniBand ports from a child process, because a sick driver can hang or
// crash its caller. The child writes a line with its worst finding every few seconds, at each XID,
// and whenever the agent asks. The agent never waits for the child.
#ifndef PTLAUNCH_AGENT_PROCESS_DEVICE_WATCH_H_
#define PTLAUNCH_AGENT_PROCESS_DEVICE_WATCH_H_

#include <sys/types.h>

#include <functional>
#include <optional>
#include <string>

#include "agent/core/events.h"
#include "lib/job/job.h"
#include "lib/os/event_loop.h"
#include "lib/os/fd.h"

namespace ptlaunch::agent {

struct DeviceWatcher {
  pid_t pid = 0;
  Fd socket;
};

// Unset if there is nothing to watch, or no process to be had. The caller must not have started a
// thread.
std::optional<DeviceWatcher> ForkDeviceWatcher(const Job& job);

// The agent's end. It emits DevicesChecked.
class DeviceWatch {
 public:
  DeviceWatch(EventLoop& loop, const Job& job, Fd socket, std::function<void(Event)> emit,
              std::function<void(std::string)> say);

  void Ask();

 private:
  void Read();
  void OnSilence();

  const Job& job_;
  Fd socket_;
  std::function<void(Event)> emit_;
  std::function<void(std::string)> say_;
  std::optional<ReadWatch> watch_;
  Timer silence_;
  bool was_asked_after_silence_ = false;
};

}  // namespace ptlaunch::agent

#endif  // PTLAUNCH_AGENT_PROCESS_DEVICE_WATCH_H_
