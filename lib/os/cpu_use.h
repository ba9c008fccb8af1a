// How much CPU time other processes have used.
#ifndef PTLAUNCH_LIB_OS_CPU_USE_H_
#define PTLAUNCH_LIB_OS_CPU_USE_H_

#include <sys/types.h>

#include <vector>

#include "absl/time/time.h"

namespace ptlaunch {

// The processes that the main thread of `pid` has started.
std::vector<pid_t> ChildrenOf(pid_t pid);

// That of the main thread of `pid`, and of its living descendants. The other threads of `pid` are
// left out, because NCCL has threads that spin whatever the script does.
absl::Duration CpuTimeOfMainThreadAndChildren(pid_t pid);

}  // namespace ptlaunch

#endif  // PTLAUNCH_LIB_OS_CPU_USE_H_
