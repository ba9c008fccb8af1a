#ifndef PTLAUNCH_LIB_STORE_SERVER_H_
#define PTLAUNCH_LIB_STORE_SERVER_H_

#include <cstdint>
#include <functional>
#include <memory>
#include <string>
#include <thread>
#include <vector>

#include "lib/os/event_loop.h"
#include "lib/os/fd.h"

namespace ptlaunch::store {

struct Trouble {
  enum class Kind : uint8_t {
    // The job's first client on this machine is torch 2.1 or older. The client is left waiting, so
    // that it fails no worker.
    kOldClient,
    kUnknownOpcode,
    // The connection was closed for any other reason.
    kBadClient,
    // PyTorch has asked all ranks to dump their records, as it does after an NCCL error.
    kDumpSignal,
    // This process has too few descriptors for the job's own ranks.
    kNoDescriptors,
  };
  Kind kind = Kind::kBadClient;
  std::string text;
};

// Serves PyTorch's store on a thread of its own, over connections that others accept.
class Server {
 public:
  // Called on the server's thread, at most a few times for each generation.
  using TroubleHandler = std::function<void(Trouble)>;

  // `most_nodes` and `most_ranks` say how large the job can become, and the store's budgets follow
  // from them. Throws std::system_error if the server cannot get its thread or its descriptors.
  Server(int64_t most_nodes, int64_t most_ranks);
  ~Server();

  // Closes every connection and starts an empty key space. Admission says who is served.
  void Open(std::vector<std::string> member_addresses, TroubleHandler on_trouble);
  void Close();

  // While the store is closed, so is the connection. When descriptors are short, this may block for
  // 10 ms.
  void Serve(Fd connection);

 private:
  class Generation;
  class Connection;

  bool IsSpare(const Fd& socket) const;
  void Admit(Fd socket);

  int64_t most_nodes_;
  int64_t most_ranks_;
  EventLoop loop_;
  Fd epoll_;
  std::unique_ptr<Generation> generation_;
  bool seen_modern_client_ = false;
  std::thread thread_;
};

}  // namespace ptlaunch::store

#endif  // PTLAUNCH_LIB_STORE_SERVER_H_
