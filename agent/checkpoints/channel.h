// One blocking connection between two agents' data ports, with TLS if the job has it.
// proto/transfer.proto says what is sent.
#ifndef PTLAUNCH_AGENT_CHECKPOINTS_CHANNEL_H_
#define PTLAUNCH_AGENT_CHECKPOINTS_CHANNEL_H_

#include <cstdint>
#include <memory>
#include <span>
#include <stdexcept>

#include "absl/time/time.h"
#include "lib/checkpoint/file.h"
#include "lib/job/credentials.h"
#include "lib/os/fd.h"
#include "proto/transfer.pb.h"

struct ssl_st;  // NOLINT(readability-identifier-naming)

namespace ptlaunch::checkpoints {

// The connection has failed, or the peer has been silent for too long.
class Interrupted : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

class Channel {
 public:
  struct Options {
    TlsFiles tls;
    // For the peer's next bytes.
    absl::Duration patience;
  };

  // Calls a port.
  Channel(const v1::DataPort& port, const Options& options);
  // Answers a caller that has shown the port's key.
  Channel(Fd socket, const Options& options);

  void Send(const v1::Shipment& message);
  v1::Shipment Receive();
  void Send(const checkpoint::File& file);
  // Fills the whole file.
  checkpoint::Fingerprint Receive(const checkpoint::File& file);

 private:
  struct FreeSsl {
    void operator()(ssl_st* ssl) const;
  };

  void Block(absl::Duration patience);
  void StartTls(const TlsFiles& files, bool is_caller);
  void Write(std::span<const char> bytes);
  void Read(std::span<char> bytes);

  Fd socket_;
  std::unique_ptr<ssl_st, FreeSsl> ssl_;
};

}  // namespace ptlaunch::checkpoints

#endif  // PTLAUNCH_AGENT_CHECKPOINTS_CHANNEL_H_
