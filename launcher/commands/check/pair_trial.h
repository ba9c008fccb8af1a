// One rank's part in the trial of a pair of hosts. A trial on a bad link can hang inside NCCL and
// leave the GPU busy, so each trial runs in a child process that can be killed.
#ifndef PTLAUNCH_LAUNCHER_COMMANDS_CHECK_PAIR_TRIAL_H_
#define PTLAUNCH_LAUNCHER_COMMANDS_CHECK_PAIR_TRIAL_H_

#include <sys/types.h>

#include <array>
#include <functional>
#include <string>

#include "launcher/commands/check/address.h"
#include "ptlaunch/context.h"

namespace ptlaunch::check {

class PairTrial {
 public:
  // How the partner reaches this rank. It is empty if the rank could not prepare.
  struct Card {
    Address address;
    bool has_nccl = false;
    std::array<char, PTLAUNCH_UNIQUE_ID_BYTES> nccl_id{};
  };

  // The caller must not have used CUDA or NCCL. `while_waiting` is called often.
  PairTrial(const std::string& hostname, bool is_first, std::function<void()> while_waiting);
  PairTrial(const PairTrial&) = delete;
  ~PairTrial();

  Card Prepare();
  // In bytes a second, or 0 if the trial has failed. With a GPU and NCCL at both ends it times
  // all-reduces. Otherwise it times a TCP connection on gloo's interface.
  double Measure(const Card& partner);

 private:
  bool Receive(void* data, size_t size, int seconds) const;

  std::function<void()> while_waiting_;
  pid_t child_ = -1;
  int socket_ = -1;
};

}  // namespace ptlaunch::check

#endif  // PTLAUNCH_LAUNCHER_COMMANDS_CHECK_PAIR_TRIAL_H_
