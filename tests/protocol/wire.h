// One direction of a simulated gRPC stream.
#ifndef PTLAUNCH_TESTS_PROTOCOL_WIRE_H_
#define PTLAUNCH_TESTS_PROTOCOL_WIRE_H_

#include <algorithm>
#include <functional>
#include <utility>

#include "lib/rpc/outbox.h"
#include "tests/protocol/timeline.h"

namespace ptlaunch::sim {

// Like TCP, a wire delays messages and keeps their order. Like the real transport, it writes one
// message at a time, and a newer message replaces one that is still waiting to be written.
template <typename Message>
class Wire {
 public:
  // Nothing arrives before `*cut_until`. A null pointer makes a link in memory, which has no delay.
  Wire(Timeline& timeline, const Duration* cut_until)
      : timeline_(timeline), cut_until_(cut_until) {}

  Duration last_arrival() const { return last_arrival_; }

  void Send(Message message) {
    if (closing_) return;
    if (cut_until_ == nullptr) return on_message(message);
    outbox_.Put(std::move(message));
    Flush();
  }

  // The far end learns of the close after the last message.
  void Close() {
    if (!std::exchange(closing_, true) && cut_until_ != nullptr) Flush();
  }

  // The sender has died, and what it had not written is lost.
  void Break() {
    broken_ = true;
    closing_ = true;
  }

  // The sender's kernel closes the stream of a process that has died.
  void Reset() {
    Break();
    if (cut_until_ != nullptr) Arrive(on_closed);
  }

  std::function<void(const Message&)> on_message;
  Action on_closed;

 private:
  void Flush() {
    if (broken_) return;
    if (const Message* next = outbox_.Take()) {
      Arrive([this, message = *next] { on_message(message); });
      timeline_.At(timeline_.OneIn(4) ? last_arrival_ : timeline_.now(), [this] {
        outbox_.Written();
        Flush();
      });
    } else if (closing_ && outbox_.empty()) {
      Reset();
    }
  }

  void Arrive(Action action) {
    last_arrival_ = std::max({last_arrival_, timeline_.now() + timeline_.Latency(), *cut_until_});
    timeline_.At(last_arrival_, std::move(action));
  }

  Timeline& timeline_;
  const Duration* cut_until_;
  rpc::Outbox<Message> outbox_;
  Duration last_arrival_;
  bool closing_ = false;
  bool broken_ = false;
};

}  // namespace ptlaunch::sim

#endif  // PTLAUNCH_TESTS_PROTOCOL_WIRE_H_
