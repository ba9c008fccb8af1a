#include "lib/job/guards.h"

namespace ptlaunch {

[[gnu::weak]] bool IsOn(Guard) { return true; }

}  // namespace ptlaunch
