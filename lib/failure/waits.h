// Follows the waits from group to group, and says where they end. docs/hangs.md has the rules.
//
// A wrong name sends the user to a healthy machine. So a rank is named only if the evidence shows
// that the rank is not itself waiting.
#ifndef PTLAUNCH_LIB_FAILURE_WAITS_H_
#define PTLAUNCH_LIB_FAILURE_WAITS_H_

#include <optional>

#include "lib/failure/testimony.h"
#include "lib/failure/wait_graph.h"

namespace ptlaunch {

std::optional<Conclusion> FollowWaits(const WaitGraph& graph, const Testimony& testimony);

}  // namespace ptlaunch

#endif  // PTLAUNCH_LIB_FAILURE_WAITS_H_
