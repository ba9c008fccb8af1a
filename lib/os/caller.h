#ifndef PTLAUNCH_LIB_OS_CALLER_H_
#define PTLAUNCH_LIB_OS_CALLER_H_

#include <sys/types.h>

#include <cstdint>
#include <string>

namespace ptlaunch {

// Who is at the other end of an accepted socket, as far as the kernel knows.
struct Caller {
  enum class Place : uint8_t {
    kOtherMachine,
    kThisMachine,
    // The address is this machine's, but the kernel names no user. That happens behind address
    // translation, and in sandboxes that have no socket diagnostics.
    kThisMachineUnnamed,
    // The caller has closed its socket, and the kernel has forgotten the socket's user.
    kGone,
  };

  // What callers share a budget by: the user on this machine, and otherwise the address.
  std::string Source() const;

  Place place = Place::kGone;
  std::string address;
  uid_t user = 0;  // For kThisMachine.
};

Caller CallerOf(int socket);

}  // namespace ptlaunch

#endif  // PTLAUNCH_LIB_OS_CALLER_H_
