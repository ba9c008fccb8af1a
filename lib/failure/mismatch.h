// The two ways in which ranks can disagree about their collectives: they make different calls under
// one number, or they make the same calls in different orders and so wait for each other.
#ifndef PTLAUNCH_LIB_FAILURE_MISMATCH_H_
#define PTLAUNCH_LIB_FAILURE_MISMATCH_H_

#include <optional>

#include "lib/failure/testimony.h"
#include "lib/failure/wait_graph.h"

namespace ptlaunch {

// Both suspect the minority. Where there is no clear majority, they find a mismatch with no
// suspect.
std::optional<Conclusion> FindDifferentCalls(const WaitGraph& graph, const Testimony& testimony);
std::optional<Conclusion> FindCycle(const WaitGraph& graph, const Testimony& testimony);

}  // namespace ptlaunch

#endif  // PTLAUNCH_LIB_FAILURE_MISMATCH_H_
