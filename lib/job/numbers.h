// Limits on the numbers that a script gives to ptlaunch.heartbeat(). Each becomes a metric.
#ifndef PTLAUNCH_LIB_JOB_NUMBERS_H_
#define PTLAUNCH_LIB_JOB_NUMBERS_H_

#include <cstddef>

namespace ptlaunch {

inline constexpr size_t kMostNumbers = 32;
inline constexpr size_t kLongestNumberName = 100;

}  // namespace ptlaunch

#endif  // PTLAUNCH_LIB_JOB_NUMBERS_H_
