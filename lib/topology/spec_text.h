// A spec as KEY=VALUE pairs: how the launcher tells a worker its layout, and how a worker adds to
// it.
#ifndef PTLAUNCH_LIB_TOPOLOGY_SPEC_TEXT_H_
#define PTLAUNCH_LIB_TOPOLOGY_SPEC_TEXT_H_

#include <map>
#include <string>

#include "lib/topology/spec.h"

namespace ptlaunch::topology {

using Pairs = std::map<std::string, std::string, std::less<>>;

// Only what differs from the defaults. Keys are the members' names.
Pairs ToPairs(const Spec& spec);

// Removes the keys that it knows from `pairs`.
Result<Spec> TakeSpec(Pairs& pairs);

}  // namespace ptlaunch::topology

#endif  // PTLAUNCH_LIB_TOPOLOGY_SPEC_TEXT_H_
