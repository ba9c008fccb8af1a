// Finds the ranks that hold a job up from their stacks alone. These rules serve where PyTorch's
// records are missing: for older versions of PyTorch, for native workers, and before any process
// group.
#ifndef PTLAUNCH_LIB_FAILURE_STACK_RULES_H_
#define PTLAUNCH_LIB_FAILURE_STACK_RULES_H_

#include <optional>

#include "lib/failure/testimony.h"

namespace ptlaunch {

// With `conditions_only`, a rank is suspected only if the kernel shows it as stopped or asleep.
std::optional<Conclusion> ApplyStackRules(const Testimony& testimony, bool conditions_only);

}  // namespace ptlaunch

#endif  // PTLAUNCH_LIB_FAILURE_STACK_RULES_H_
