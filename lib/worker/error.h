#ifndef PTLAUNCH_LIB_WORKER_ERROR_H_
#define PTLAUNCH_LIB_WORKER_ERROR_H_

#include <stdexcept>

namespace ptlaunch::worker {

// The library cannot use Abseil's Status. It throws this inside, and the C API catches it.
using Error = std::runtime_error;

}  // namespace ptlaunch::worker

#endif  // PTLAUNCH_LIB_WORKER_ERROR_H_
