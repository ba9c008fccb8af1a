#ifndef PTLAUNCH_LIB_OS_RANDOM_H_
#define PTLAUNCH_LIB_OS_RANDOM_H_

#include <sys/random.h>

#include <cstdint>

#include "absl/log/check.h"

namespace ptlaunch {

// From the kernel, so it can serve as a secret. It is never 0.
inline uint64_t RandomId() {
  uint64_t id = 0;
  while (id == 0) CHECK(getrandom(&id, sizeof(id), 0) == sizeof(id));
  return id;
}

}  // namespace ptlaunch

#endif  // PTLAUNCH_LIB_OS_RANDOM_H_
