// What this release can do. proto/messages.proto explains each capability.
#ifndef PTLAUNCH_LIB_JOB_CAPABILITIES_H_
#define PTLAUNCH_LIB_JOB_CAPABILITIES_H_

#include <cstdint>

#include "proto/messages.pb.h"

namespace ptlaunch {

inline constexpr uint64_t kCapabilities = v1::ANSWERS_WHILE_STOPPING | v1::PACKED_ANSWERS |
                                          v1::RANK_RANGES | v1::INQUIRIES | v1::HOST_RECORDS |
                                          v1::CHECKPOINTS;

// `peer` is a Node or a Directive.
bool Can(const auto& peer, v1::Capability capability) {
  return (peer.capabilities() & capability) != 0;
}

}  // namespace ptlaunch

#endif  // PTLAUNCH_LIB_JOB_CAPABILITIES_H_
