#include "agent/logs/settings_json.h"

#include <nlohmann/json.hpp>

namespace ptlaunch::agent {

void AddSettings(const Job& job, Json& json) {
  const Timeouts& timeouts = job.timeouts;
  const Json hang_timeout = timeouts.stall_is_hang ? Json("auto")
                            : timeouts.hang == absl::ZeroDuration()
                                ? Json()
                                : Json(absl::ToDoubleSeconds(timeouts.hang));
  json["max_restarts"] = job.max_restarts;
  json["settings"] = {{"preload", job.program.learns_imports ? "auto"
                                  : job.program.preload      ? "on"
                                                             : "off"},
                      {"hang_timeout", hang_timeout},
                      {"shutdown_timeout", absl::ToDoubleSeconds(timeouts.grace)}};
}

}  // namespace ptlaunch::agent
