#include "agent/checkpoints/transfers.h"

#include <algorithm>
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

Shipment WithSizes(Shipment message, const Bin& bin) {
  for (const Slot& slot : bin.slots()) message.add_sizes(slot.file.size());
  return message;
}

void SendSlots(Channel& channel, const Bin& bin) {
  for (const Slot& slot : bin.slots()) channel.Send(slot.file);
  bin.AwaitSeal();
  Shipment checksums;
  for (const Slot& slot : bin.slots()) checksums.add_checksums(slot.saved.checksum);
  channel.Send(checksums);
}

Shipment Accepted(Shipment answer) {
  if (answer.kind() == Shipment::LATER) throw Interrupted(answer.reason());
  if (answer.kind() == Shipment::REFUSED) throw std::runtime_error(answer.reason());
  return answer;
}

void Allocate(const Shipment& sizes, int count, Bin& bin) {
  if (count < 1 || count > kMaxNproc || sizes.sizes_size() != count)
    throw std::runtime_error("the list of its parts is malformed");
  for (int i = 0; i < count; ++i)
    bin.Allocate(count, i, static_cast<int64_t>(sizes.sizes(i) & (INT64_MAX >> 1)));
}

// Returns whether the bytes have the sender's checksums.
bool ReceiveSlots(Channel& channel, Bin& bin) {
  for (Slot& slot : bin.slots()) slot.saved = channel.Receive(slot.file);
  return std::ranges::equal(bin.slots(), channel.Receive().checksums(), {},
                            [](const Slot& slot) { return slot.saved.checksum; });
}

}  // namespace

void CopyShare(Channel& channel, const std::string& token, const Chore& chore, const Bin& bin) {
  channel.Send(WithSizes(Request(Shipment::STORE, token, chore), bin));
  if (Accepted(channel.Receive()).kind() == Shipment::HELD) return;
  SendSlots(channel, bin);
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
  channel.Send(WithSizes({}, bin));
  SendSlots(channel, bin);
}

}  // namespace ptlaunch::checkpoints
