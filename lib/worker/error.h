#ifndef PTLAUNCH_LIB_WORKER_ERROR_H_
#define PTLAUNCH_LIB_WORKER_ERROR_H_

#include <stdexcept>

namespace ptlaunch::worker {

// The library cannot use Abseil's Status. It throws this inside, and the C API catches it.
using Error = std::runtime_error;

// A signal handler has run during a wait. Python can act on the signal only once the call returns.
class Signalled : public Error {
 public:
  Signalled() : Error("a signal has interrupted the call") {}
};

}  // namespace ptlaunch::worker

#endif  // PTLAUNCH_LIB_WORKER_ERROR_H_
