// Both ends of moving a share between two agents. The functions block. They throw Interrupted if
// another try may succeed, checkpoint::Damaged about this node's own bin, and else runtime_error.
#ifndef PTLAUNCH_AGENT_CHECKPOINTS_TRANSFERS_H_
#define PTLAUNCH_AGENT_CHECKPOINTS_TRANSFERS_H_

#include <string>

#include "agent/checkpoints/bin.h"
#include "agent/checkpoints/channel.h"
#include "agent/checkpoints/effects.h"

namespace ptlaunch::checkpoints {

// The caller's ends.
void CopyShare(Channel& channel, const std::string& token, const Chore& chore, const Bin& bin);
void FetchShare(Channel& channel, const std::string& token, const Chore& chore, Bin& bin);

// The port's ends, for a request that it has admitted. The last message of a copy is left to the
// caller of ReceiveShare(), which must first record the share.
void ReceiveShare(Channel& channel, const v1::Shipment& request, Bin& bin);
void ServeShare(Channel& channel, const Bin& bin);

}  // namespace ptlaunch::checkpoints

#endif  // PTLAUNCH_AGENT_CHECKPOINTS_TRANSFERS_H_
