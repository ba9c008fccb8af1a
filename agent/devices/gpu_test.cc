#include "agent/devices/gpu.h"

#include <string>
#include <vector>

#include "gtest/gtest.h"

namespace ptlaunch::devices {
namespace {

TEST(VisibleDevices, FollowsCudasRules) {
  const std::vector<Gpu> gpus = {
      {"GPU-aa11"},
      {"GPU-aa22"},
      {"GPU-bb33"},
      {.uuid = "GPU-cc44", .instances = {{"MIG-x1", "1/0"}, {"MIG-x2", "2/0"}}}};
  struct Case {
    std::optional<std::string> variable;
    std::string gpus;
    bool warns = false;
  };
  for (const Case& c : std::vector<Case>{
           {std::nullopt, "01233"},
           {"", ""},
           {"2,1", "21"},
           {"0,2,-1,1", "02", true},
           {"0,7,1", "0", true},
           {"0,,1", "0", true},
           {"-1", ""},
           {"all", "", true},
           {"NoDevFiles", ""},
           {"0,1,", "01"},
           {" 0, 1", "01"},
           {"1gpu,2x", "12"},
           {"0,0", "", true},
           {"0,1,0", "", true},
           {"GPU-bb", "2"},
           {"GPU-bb,GPU-aa,GPU-cc", "2", true},
           {"GPU-bb,GPU-bb33", "", true},
           {"0,GPU-bb", "0", true},
           {"GPU-bb,0", "2", true},
           {"MIG-x2,MIG-x1", "33"},
           {"MIG-x", "", true},
           {"MIG-GPU-cc44/2/0", "3"},
           {"MIG-GPU-cc44/3/0", "", true},
           {"99999999999999999999999", "", true},
       }) {
    SCOPED_TRACE(c.variable.value_or("unset"));
    const Visible visible = VisibleDevices(gpus, c.variable);
    std::string found;
    for (const Device& device : visible.devices) found += std::to_string(device.gpu - gpus.data());
    EXPECT_EQ(found, c.gpus);
    EXPECT_EQ(!visible.warning.empty(), c.warns);
  }
}

}  // namespace
}  // namespace ptlaunch::devices
