#include "agent/checkpoints/transfers.h"

#include <stdexcept>

#include "lib/job/job.h"

namespace ptlaunch::checkpoints {
namespace {

using v1::Shipment;

Shipment Request(Shipment::Kind kind, const std::string& token, const Chore& chore) {
  Shipment request;
  request.set_kind(kind);
  request.set_token(token);
  *request.mutable_share() = chore.share;
  request.set_generation(chore.generation);
  *request.mutable_safe() = chore.safe;
  return request;
}

Shipment WithContents(Shipment message, const Bin& bin) {
  for (const Slot& slot : bin.slots()) {
    message.add_sizes(slot.saved.size);
    message.add_checksums(slot.saved.checksum);
  }
  return message;
}

Shipment Accepted(Shipment answer) {
  if (answer.kind() == Shipment::LATER) throw Interrupted(answer.reason());
  if (answer.kind() == Shipment::REFUSED) throw std::runtime_error(answer.reason());
  return answer;
}

void Allocate(const Shipment& contents, int count, Bin& bin) {
  if (count < 1 || count > kMaxNproc || contents.sizes_size() != count ||
      contents.checksums_size() != count)
    throw std::runtime_error("the list of its parts is malformed");
  for (int i = 0; i < count; ++i) {
    const auto size = static_cast<int64_t>(contents.sizes(i) & (INT64_MAX >> 1));
    bin.Allocate(count, i, size);
    bin.slots()[i].saved = {size, contents.checksums(i)};
  }
}

// All bytes are read even after a damaged slot, so that the sender gets to read the answer.
bool ReceiveSlots(Channel& channel, const Bin& bin) {
  bool is_sound = true;
  for (const Slot& slot : bin.slots()) is_sound &= channel.Receive(slot.file) == slot.saved;
  return is_sound;
}

}  // namespace

void CopyShare(Channel& channel, const std::string& token, const Chore& chore, const Bin& bin) {
  channel.Send(WithContents(Request(Shipment::STORE, token, chore), bin));
  if (Accepted(channel.Receive()).kind() == Shipment::HELD) return;
  for (const Slot& slot : bin.slots()) channel.Send(slot.file);
  const Shipment answer = channel.Receive();
  // The bytes may have been damaged here, and not on their way.
  if (answer.kind() != Shipment::OK) bin.Verify();
  Accepted(answer);
}

void FetchShare(Channel& channel, const std::string& token, const Chore& chore, Bin& bin) {
  channel.Send(Request(Shipment::FETCH, token, chore));
  Allocate(Accepted(channel.Receive()), chore.share.count(), bin);
  if (!ReceiveSlots(channel, bin))
    throw std::runtime_error("that copy is damaged: its checksum is wrong");
}

void ReceiveShare(Channel& channel, const Shipment& request, Bin& bin) {
  Allocate(request, request.share().count(), bin);
  channel.Send(Shipment());
  if (!ReceiveSlots(channel, bin)) throw Interrupted("the bytes arrived damaged");
}

void ServeShare(Channel& channel, const Bin& bin) {
  channel.Send(WithContents({}, bin));
  for (const Slot& slot : bin.slots()) channel.Send(slot.file);
}

}  // namespace ptlaunch::checkpoints
