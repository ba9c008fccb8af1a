// The socket that one generation's workers talk to. lib/worker/wire.h has the protocol.
#ifndef PTLAUNCH_AGENT_SERVICES_WORKER_SOCKET_H_
#define PTLAUNCH_AGENT_SERVICES_WORKER_SOCKET_H_

#include <sys/types.h>

#include <cstdint>
#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <string>

#include "agent/core/events.h"
#include "agent/services/observers.h"
#include "lib/os/doorway.h"
#include "lib/os/event_loop.h"
#include "lib/os/listener.h"

namespace ptlaunch::agent {

class WorkerSocket {
 public:
  // A Python process that writes its stack when it is signalled.
  struct Probe {
    pid_t pid = 0;
    std::string* text = nullptr;
  };

  // Emits WorkerAsked and Progressed, and passes the workers' boards to `observers`.
  WorkerSocket(EventLoop& loop, int nproc, Observers& observers, std::function<void(Event)> emit);
  ~WorkerSocket();

  // `on_starved` is called if a worker's call cannot be accepted; see Listener.
  absl::Status Open(std::function<void(absl::Status)> on_starved);
  const std::string& name() const { return name_; }
  // `attached` is a descriptor for the worker, or -1.
  void Answer(uint64_t call, const wire::Reply& reply, int attached = -1);
  // Of the rank's Python processes, the one that has a process group. Without such a process, the
  // oldest, which is the worker itself or the Python that its wrapper started.
  std::optional<Probe> FindProbe(int rank);

 private:
  class Connection;

  void Accept(Fd socket);
  void Serve(Fd socket, pid_t peer);

  EventLoop& loop_;
  Observers& observers_;
  std::function<void(Event)> emit_;
  std::string name_;
  std::map<uint64_t, std::shared_ptr<Connection>> connections_;
  Doorway doorway_;
  std::optional<Listener> listener_;
};

}  // namespace ptlaunch::agent

#endif  // PTLAUNCH_AGENT_SERVICES_WORKER_SOCKET_H_
