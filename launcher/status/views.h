// The ways to show jobs' status. All text in it came from nodes, so each view escapes it.
#ifndef PTLAUNCH_LAUNCHER_STATUS_VIEWS_H_
#define PTLAUNCH_LAUNCHER_STATUS_VIEWS_H_

#include <span>
#include <string>

#include "proto/control.pb.h"

namespace ptlaunch::control {

using Jobs = std::span<const v1::JobStatus>;

std::string RenderTable(Jobs jobs);
std::string RenderJson(Jobs jobs);
// Prometheus's text format.
std::string RenderMetrics(Jobs jobs);
// One HTML page with no script, which refreshes itself.
std::string RenderPage(Jobs jobs);

// What the table and the page share.
std::string Headline(const v1::JobStatus& job);
// "step 1200, 3.5 steps/s", for a job that has a pace.
std::string DescribePace(const v1::Pace& pace);
std::string DescribeCheckpoints(const v1::CheckpointSummary& summary);
std::string DescribeLag(const v1::Straggler& straggler);
std::string RankRange(const v1::NodeStatus& node);
std::string Outcome(const v1::Generation& generation);
std::string StartTime(const v1::Generation& generation);

}  // namespace ptlaunch::control

#endif  // PTLAUNCH_LAUNCHER_STATUS_VIEWS_H_
