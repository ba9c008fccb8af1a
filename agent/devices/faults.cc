#include "agent/devices/faults.h"

#include <algorithm>
#include <array>
#include <string_view>
#include <utility>

#include "absl/strings/str_cat.h"

namespace ptlaunch::devices {
namespace {

struct Xid {
  uint64_t number;
  std::string_view meaning;
};

// NVIDIA's catalogue asks for a reset, a reboot or a repair after each of these.
constexpr auto kHardwareXids = std::to_array<Xid>({
    {46, "the GPU stopped processing"},
    {48, "double-bit ECC error"},
    {54, "a power cable is loose"},
    {62, "a microcontroller halted"},
    {64, "a memory row could not be remapped"},
    {74, "NVLink error"},
    {79, "fallen off the bus"},
    {95, "uncontained memory error"},
    {110, "security fault"},
    {119, "the GSP timed out"},
    {120, "GSP error"},
    {136, "a link could not be trained"},
    {140, "unrecovered ECC error"},
    {143, "the GPU could not be initialised"},
    {151, "the virtual machine must be restarted"},
    {155, "NVLink error"},
    {156, "a resource was retired"},
    {158, "fatal timeout"},
});

}  // namespace

std::optional<Fault> FaultOfXid(uint64_t xid) {
  const auto reported = [xid](std::string_view meaning) {
    return absl::StrCat("reported XID ", xid, " (", meaning, ")");
  };
  if (const auto* known = std::ranges::find(kHardwareXids, xid, &Xid::number);
      known != kHardwareXids.end())
    return Fault{true, reported(known->meaning)};
  // NVIDIA's catalogue and its device plugin disagree on 109, and NVLink 5 also reports errors that
  // it has corrected.
  if (xid == 109) return Fault{false, reported("a context switch timed out")};
  if (xid >= 144 && xid <= 150) return Fault{false, reported("NVLink error")};
  return std::nullopt;
}

std::optional<Fault> FaultOfRecoveryAction(uint64_t action) {
  switch (action) {
    case 1:
    case 4:
      return Fault{true, "needs a reset, says its driver"};
    case 2:
      return Fault{true, "needs a reboot, says its driver"};
    case 3:
      return Fault{false, "must stop its traffic to other GPUs, says its driver"};
    case 5:
      return Fault{false, "needs its IMEX domain to be recovered, says its driver"};
    default:
      return std::nullopt;
  }
}

void KeepWorse(std::optional<Fault>& known, std::optional<Fault> next) {
  if (next && (!known || (next->is_lasting && !known->is_lasting))) known = std::move(next);
}

}  // namespace ptlaunch::devices
