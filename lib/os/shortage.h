// What to say and do when the machine has no descriptor, process or memory left for ptlaunch.
#ifndef PTLAUNCH_LIB_OS_SHORTAGE_H_
#define PTLAUNCH_LIB_OS_SHORTAGE_H_

#include <array>
#include <cstdint>
#include <functional>
#include <string_view>

#include "absl/status/status.h"

namespace ptlaunch {

// A clause that names the limit behind an errno, and the limit's value. It is empty if the errno
// stands for no shortage. EAGAIN is taken to come from making a process or a thread. The function
// does not allocate, so it still works when memory has run out.
std::array<char, 160> DescribeLimit(int error);

// Like absl::ErrnoToStatus(). After a shortage, the status is ResourceExhausted and names the
// limit.
absl::Status SystemError(int error, std::string_view what);

// Runs `action`, and returns the std::system_error that it throws as a SystemError(). That
// exception is how the standard library and Asio report a thread or a descriptor that they could
// not get.
absl::Status Attempt(std::string_view what, const std::function<void()>& action);

// Whether this process could still map that much memory.
bool HasAddressSpace(size_t bytes);

int64_t OpenFileLimit();

// Whether `count` more descriptors fit beside `newest`, which has only just been opened. The kernel
// gives out the lowest free number, so all numbers below `newest` are in use.
bool LeavesFree(int newest, int64_t count);

// How many descriptors the network's callers must leave for the agent and its workers.
int64_t ReservedDescriptors();

// By default each thread's stack is as large as `ulimit -s`, which users raise to gigabytes.
void UseSmallThreadStacks();

}  // namespace ptlaunch

#endif  // PTLAUNCH_LIB_OS_SHORTAGE_H_
