#include "agent/devices/gpu.h"

#include <algorithm>
#include <charconv>
#include <string_view>

#include "absl/strings/ascii.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_split.h"
#include "absl/strings/strip.h"

namespace ptlaunch::devices {
namespace {

bool IsUuid(std::string_view entry) {
  return entry.starts_with("GPU-") || entry.starts_with("MIG-");
}

std::optional<Device> FindByIndex(const std::vector<Gpu>& gpus, std::string_view entry) {
  entry = absl::StripPrefix(entry, "+");
  size_t index = 0;
  // Text after the digits is ignored.
  const bool is_number =
      std::from_chars(entry.data(), entry.data() + entry.size(), index).ec == std::errc();
  if (!is_number || index >= gpus.size()) return std::nullopt;
  return Device{absl::StrCat(index), &gpus[index]};
}

// Any prefix will do, if it is unique.
std::optional<Device> FindByUuid(const std::vector<Gpu>& gpus, std::string_view entry) {
  if (!IsUuid(entry)) return std::nullopt;
  std::vector<Device> matches;
  for (const Gpu& gpu : gpus) {
    if (gpu.uuid.starts_with(entry)) matches.push_back({std::string(entry), &gpu});
    for (const MigInstance& instance : gpu.instances) {
      if (instance.uuid.starts_with(entry) ||
          entry == absl::StrCat("MIG-", gpu.uuid, "/", instance.slot)) {
        matches.push_back({std::string(entry), &gpu, &instance});
      }
    }
  }
  // An unreadable GPU has no known UUID, so an entry that matches no other GPU may mean that one.
  const auto unreadable =
      std::ranges::find_if(gpus, [](const Gpu& gpu) { return !gpu.problem.empty(); });
  if (matches.empty() && unreadable != gpus.end()) return Device{std::string(entry), &*unreadable};
  if (matches.size() != 1) return std::nullopt;
  return matches[0];
}

std::vector<Device> AllDevices(const std::vector<Gpu>& gpus) {
  std::vector<Device> devices;
  for (size_t index = 0; index < gpus.size(); ++index) {
    const Gpu& gpu = gpus[index];
    if (gpu.instances.empty()) devices.push_back({absl::StrCat(index), &gpu});
    for (const MigInstance& instance : gpu.instances)
      devices.push_back({instance.uuid, &gpu, &instance});
  }
  return devices;
}

}  // namespace

Visible VisibleDevices(const std::vector<Gpu>& gpus, const std::optional<std::string>& variable) {
  if (!variable) return {AllDevices(gpus)};
  const std::string_view list = absl::StripSuffix(absl::StripAsciiWhitespace(*variable), ",");
  // These are the usual ways to hide every GPU on purpose.
  if (list.empty() || list == "-1" || list == "NoDevFiles") return {};

  Visible visible;
  const auto find = IsUuid(list) ? FindByUuid : FindByIndex;  // The first entry fixes the form.
  for (std::string_view entry : absl::StrSplit(list, ',')) {
    entry = absl::StripAsciiWhitespace(entry);
    const std::optional<Device> device = find(gpus, entry);
    if (!device) {
      visible.warning = absl::StrCat("CUDA_VISIBLE_DEVICES=", *variable, ": CUDA ignores '", entry,
                                     "' and all after it, because it is not the ",
                                     IsUuid(list) ? "unique UUID" : "index", " of one of the ",
                                     gpus.size(), " GPUs");
      break;
    }
    if (std::ranges::any_of(visible.devices, [&](const Device& other) {
          return other.gpu == device->gpu && other.instance == device->instance &&
                 (other.gpu->problem.empty() || other.id == device->id);
        })) {
      return {.warning = absl::StrCat("CUDA_VISIBLE_DEVICES=", *variable, ": '", entry,
                                      "' names a GPU for the second time, so CUDA shows none")};
    }
    visible.devices.push_back(*device);
  }
  return visible;
}

}  // namespace ptlaunch::devices
