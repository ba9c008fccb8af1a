// The bar that shows where a job's time went, on the status page and on a report's page.
#ifndef PTLAUNCH_LAUNCHER_STATUS_TIME_BAR_H_
#define PTLAUNCH_LAUNCHER_STATUS_TIME_BAR_H_

#include <string>
#include <string_view>

#include "proto/timesheet.pb.h"

namespace ptlaunch::control {

// An element whose class is the name of a part gets that part's colour in the variable --part.
inline constexpr std::string_view kTimeBarStyle = R"(<style>
.bar { display: flex; height: 22px } .bar i { background: var(--part); min-width: 1px }
.part { border-left: 12px solid var(--part); padding: 0 1em 0 .4em; white-space: nowrap; display: inline-block }
.training { --part: #24803f } .redoing { --part: #8a4fbf } .saving { --part: #3c78c8 } .starting { --part: #e0a526 }
.stalled { --part: #c4302b } .stopping { --part: #7a4a21 } .waiting { --part: #2aa7b0 } .unknown { --part: #a3abb8 }
</style>
)";

// The bar, and below it a key with each part's time.
std::string RenderTimeBar(const v1::TimeSpent& spent);

}  // namespace ptlaunch::control

#endif  // PTLAUNCH_LAUNCHER_STATUS_TIME_BAR_H_
