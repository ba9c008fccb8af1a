// Short questions to a child process, asked before the launcher has threads or workers.
#ifndef PTLAUNCH_LIB_OS_SUBPROCESS_H_
#define PTLAUNCH_LIB_OS_SUBPROCESS_H_

#include <functional>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "absl/time/time.h"

namespace ptlaunch {

// Both kill the child after `timeout`. An error's text continues a sentence about the child, as in
// "did not answer within 10 s".

// Returns what `function` returns in a forked child, whose own output is discarded.
absl::StatusOr<std::string> CallInChild(const std::function<std::string()>& function,
                                        absl::Duration timeout);

// Returns the stdout of a program, which is looked up on PATH and must exit with 0.
absl::StatusOr<std::string> RunForOutput(const std::vector<std::string>& arguments,
                                         absl::Duration timeout);

}  // namespace ptlaunch

#endif  // PTLAUNCH_LIB_OS_SUBPROCESS_H_
