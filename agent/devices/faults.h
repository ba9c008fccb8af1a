// What the driver's signals mean for a GPU. docs/bad-nodes.md lists them.
#ifndef PTLAUNCH_AGENT_DEVICES_FAULTS_H_
#define PTLAUNCH_AGENT_DEVICES_FAULTS_H_

#include <cstdint>
#include <optional>
#include <string>

namespace ptlaunch::devices {

struct Fault {
  // Only a reset or a repair ends the fault.
  bool is_lasting = false;
  // It continues a sentence about the device, as in "reported XID 79 (fallen off the bus)".
  std::string text;
};

// Unset for an XID that a program can cause, and for one that is harmless or unknown.
std::optional<Fault> FaultOfXid(uint64_t xid);
// The action is the driver's own verdict on a GPU, which drivers from 570 on give.
std::optional<Fault> FaultOfRecoveryAction(uint64_t action);

// Keeps the first of the worst.
void KeepWorse(std::optional<Fault>& known, std::optional<Fault> next);

}  // namespace ptlaunch::devices

#endif  // PTLAUNCH_AGENT_DEVICES_FAULTS_H_
