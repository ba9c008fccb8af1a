// Some errors of checkpoint calls are about the whole job, such as ranks that save different steps.
// The rank that raises such an error is only the first to have met it, and its host is healthy.
#ifndef PTLAUNCH_LIB_FAILURE_CHECKPOINT_ERRORS_H_
#define PTLAUNCH_LIB_FAILURE_CHECKPOINT_ERRORS_H_

#include <string_view>

namespace ptlaunch {

// Such an error, if it is the last error in a worker's output. Otherwise empty.
std::string_view JobWideCheckpointError(std::string_view output);

}  // namespace ptlaunch

#endif  // PTLAUNCH_LIB_FAILURE_CHECKPOINT_ERRORS_H_
