#ifndef PTLAUNCH_LIB_RPC_OUTBOX_H_
#define PTLAUNCH_LIB_RPC_OUTBOX_H_

#include <optional>
#include <utility>

namespace ptlaunch::rpc {

// gRPC allows one write at a time. Each message is a whole state, so only the newest need wait.
template <typename Message>
class Outbox {
 public:
  void Put(auto&& message) { next_ = std::forward<decltype(message)>(message); }

  // The message to start writing now, if any. It stays valid until Written().
  const Message* Take() {
    if (writing_ || !next_) return nullptr;
    return &writing_.emplace(*std::exchange(next_, std::nullopt));
  }

  void Written() { writing_.reset(); }
  bool empty() const { return !writing_ && !next_; }

 private:
  std::optional<Message> writing_;
  std::optional<Message> next_;
};

}  // namespace ptlaunch::rpc

#endif  // PTLAUNCH_LIB_RPC_OUTBOX_H_
