#include "agent/devices/port_monitor.h"

#include <system_error>

#include "absl/strings/str_cat.h"
#include "lib/os/fd.h"

namespace ptlaunch::devices {

std::optional<Fault> PortMonitor::Poll() {
  namespace fs = std::filesystem;
  std::set<fs::path> up;
  std::error_code ignored;
  for (const fs::directory_entry& device : fs::directory_iterator(folder_, ignored)) {
    for (const fs::directory_entry& port :
         fs::directory_iterator(device.path() / "ports", ignored)) {
      if (ReadFile(port.path() / "state", 4096).value_or("").contains("ACTIVE"))
        up.insert(port.path());
    }
  }
  seen_up_.insert(up.begin(), up.end());
  for (const fs::path& port : seen_up_) {
    if (up.contains(port)) continue;
    // A link that flaps comes back within seconds.
    return Fault{false, absl::StrCat("port ", port.filename().string(), " of ",
                                     port.parent_path().parent_path().filename().string(), " on ",
                                     hostname_, " was up, and is down")};
  }
  return std::nullopt;
}

}  // namespace ptlaunch::devices
