// Every effect of a core as text, so that two builds can be compared effect by effect.
#ifndef PTLAUNCH_TESTS_PROTOCOL_RECORDING_H_
#define PTLAUNCH_TESTS_PROTOCOL_RECORDING_H_

#include <string>

#include "agent/core/events.h"
#include "launcher/coordinator/events.h"

namespace ptlaunch::sim {

std::string Describe(const agent::Effect& effect);
std::string Describe(const coordinator::Effect& effect);

}  // namespace ptlaunch::sim

#endif  // PTLAUNCH_TESTS_PROTOCOL_RECORDING_H_
