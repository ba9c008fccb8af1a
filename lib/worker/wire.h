// What a worker says to its agent over $PTLAUNCH_SOCKET, an abstract Unix socket. A connection
// carries one request and at most one reply, each as a 32-bit length and a body.
//
// Protocol Buffers cannot be used here, since PyTorch loads its own copy into the same process.
// Programs bring their own libptlaunch.so, so kinds and fields may be added but never changed.
#ifndef PTLAUNCH_LIB_WORKER_WIRE_H_
#define PTLAUNCH_LIB_WORKER_WIRE_H_

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "lib/topology/group.h"

namespace ptlaunch::wire {

inline constexpr size_t kMaxPayload = 1 << 20;
inline constexpr size_t kMaxGathered = 8 << 20;
inline constexpr size_t kMaxRequest = kMaxPayload + 4096;

struct Request {
  enum class Kind : uint8_t {
    // One member's part in an all-gather. Barriers and broadcasts leave payloads empty.
    kOffer = 1,
    // The worker is making progress. There is no reply.
    kHeartbeat = 2,
    // The caller is a Python process that will write its stack to this connection on SIGURG.
    kStacks = 3,
    // The caller has attached the descriptor of its board (agent/services/board.h). No reply.
    kBoard = 4,
    // The worker asks for another node, and `payload` says why. There is no reply, and the agent
    // closes the connection once it has the request.
    kReplacement = 5,
    // The worker wants a slot of `size` bytes for `step`. The reply brings the slot's descriptor.
    kBeginSave = 6,
    // The worker has filled that slot.
    kEndSave = 7,
    // The reply has no payload if nothing was saved. Otherwise its payloads are those of Restored.
    kRestore = 8,
    // The reply comes when the worker's last save is safe.
    kAwaitSave = 9,
  };

  Kind kind = Kind::kOffer;
  int rank = 0;
  std::string group;
  std::vector<topology::Axis> axes;
  // What the caller is doing, as in "a barrier". All members must give the same.
  std::string purpose;
  int timeout_ms = 0;
  std::string payload;
  int64_t step = 0;
  int64_t size = 0;

  bool is_about_checkpoints() const { return kind >= Kind::kBeginSave; }
};

// The places in the reply to kRestore. Without a folder, the reply brings a slot's descriptor.
enum class Restored : uint8_t { kStep, kFolder, kChecksum };

struct Reply {
  std::string error;
  // By place in the group, without the empty ones.
  std::vector<std::pair<int, std::string>> payloads;
};

// With the length in front.
std::string Encode(const Request& request);
std::string Encode(const Reply& reply);

// The body of the frame that `data` starts with, once it is whole.
std::optional<std::string_view> Body(std::string_view data);

std::optional<Request> DecodeRequest(std::string_view body);
std::optional<Reply> DecodeReply(std::string_view body);

}  // namespace ptlaunch::wire

#endif  // PTLAUNCH_LIB_WORKER_WIRE_H_
