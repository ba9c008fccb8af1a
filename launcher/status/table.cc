#include <algorithm>
#include <ranges>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "absl/time/time.h"
#include "launcher/status/views.h"
#include "lib/job/checkpoint_text.h"
#include "lib/job/timesheet.h"
#include "lib/text/text.h"

namespace ptlaunch::control {
namespace {

// Beyond this, nodes that are simply running are counted and not listed.
constexpr int kMostOrdinaryRows = 32;
constexpr int kMostGenerations = 10;

void AppendNodes(std::string& out, const v1::JobStatus& job) {
  size_t width = 4;
  for (const v1::NodeStatus& node : job.nodes())
    width = std::max(width, Printable(node.hostname()).size());
  const auto row = [&](std::string_view rank, std::string_view host, std::string_view ranks,
                       std::string_view state) {
    absl::StrAppendFormat(&out, "  %-6s%-*s  %-15s%s\n", rank, static_cast<int>(width), host, ranks,
                          state);
  };
  row("node", "host", "ranks", "state");
  int ordinary = 0;
  for (const v1::NodeStatus& node : job.nodes()) {
    if (node.state() == "running" && ++ordinary > kMostOrdinaryRows) continue;
    row(node.has_node_rank() ? absl::StrCat(node.node_rank()) : "-", Printable(node.hostname()),
        RankRange(node), Printable(node.state()));
  }
  if (ordinary > kMostOrdinaryRows)
    absl::StrAppend(&out, "  and ", Count(ordinary - kMostOrdinaryRows, "more running node"),
                    "; --json lists all\n");
}

void AppendTraining(std::string& out, const v1::JobStatus& job) {
  if (job.has_pace()) {
    absl::StrAppend(&out, "  ", DescribePace(job.pace()));
    for (const v1::Number& number : job.pace().numbers())
      absl::StrAppend(&out, ", ", Printable(number.name()), " ", number.value());
    out += "\n";
  }
  if (job.timesheet().shows_steps()) {
    absl::StrAppend(&out, "  ", DescribeGoodput(job.timesheet()), "\n  time:");
    for (const TimePart& part : TimeParts()) {
      if (const int64_t millis = part.Of(job.timesheet().spent()); millis >= 50)
        absl::StrAppend(&out, out.ends_with(':') ? " " : ", ", part.name, " ",
                        DescribeMillis(millis));
    }
    out += "\n";
  }
  if (job.has_checkpoints())
    absl::StrAppend(&out, "  checkpoints: ", Printable(DescribeCheckpoints(job.checkpoints())),
                    "\n");
  for (const v1::HostRecord& record : job.hosts()) {
    if (record.evicted())
      absl::StrAppend(&out, "  evicted ", Printable(record.host()), ": ",
                      Printable(record.reason()), "\n");
  }
  for (const v1::Straggler& straggler : job.stragglers()) {
    absl::StrAppend(&out, "  straggler: rank ", straggler.rank(), " (",
                    Printable(straggler.hostname()), ") is ", DescribeLag(straggler), "\n");
  }
}

}  // namespace

std::string DescribePace(const v1::Pace& pace) {
  std::string text = absl::StrCat("step ", pace.step());
  const double rate = pace.steps_per_second();
  // The figures of a large job can be several seconds old, which is no reason to remark on them.
  const absl::Duration idle = absl::Seconds(pace.idle_ms() / 1000);
  if (idle >= absl::Seconds(10)) absl::StrAppend(&text, " (", InSeconds(idle), " ago)");
  if (rate > 0) absl::StrAppendFormat(&text, ", %.*g steps/s", rate < 1000 ? 3 : 6, rate);
  return text;
}

std::string DescribeCheckpoints(const v1::CheckpointSummary& summary) {
  std::string text = summary.has_safe_step()
                         ? absl::StrCat("step ", summary.safe_step(), " is safe")
                         : "no step is safe yet";
  if (summary.has_disk_step())
    absl::StrAppend(&text, ", step ", summary.disk_step(), " is on disk");
  if (summary.waited_ms() >= 1000)
    absl::StrAppend(&text, ", saves have waited ",
                    InSeconds(absl::Seconds(summary.waited_ms() / 1000)));
  if (summary.has_restore())
    absl::StrAppend(&text, "; this generation ", DescribeRestore(summary.restore()));
  return text;
}

std::string DescribeLag(const v1::Straggler& straggler) {
  return absl::StrFormat("%.0f ms late at each step", straggler.lag() * 1000);
}

std::string Headline(const v1::JobStatus& job) {
  const auto members = std::ranges::count_if(job.nodes(), &v1::NodeStatus::has_node_rank);
  const auto spares = std::ranges::count(job.nodes(), "spare", &v1::NodeStatus::state);
  std::string text = job.phase();
  if (job.world_size() > 0)
    absl::StrAppend(&text, ", generation ", job.generation(), ", ", Count(job.world_size(), "rank"),
                    " on ", Count(members, "node"));
  if (spares > 0) absl::StrAppend(&text, ", ", Count(spares, "spare"));
  return absl::StrCat(text, ", ", job.restarts_used(), " of ",
                      Count(job.settings().max_restarts(), "restart"), " used");
}

std::string RankRange(const v1::NodeStatus& node) {
  if (!node.has_node_rank()) return "-";
  return node.nproc() == 1
             ? absl::StrCat(node.base_rank())
             : absl::StrCat(node.base_rank(), "-", node.base_rank() + node.nproc() - 1);
}

std::string Outcome(const v1::Generation& generation) {
  if (generation.has_cause()) return generation.cause().summary();
  return generation.ended_ms() == 0 ? "under way" : "succeeded";
}

std::string StartTime(const v1::Generation& generation) {
  return absl::FormatTime("%Y-%m-%d %H:%M:%S UTC", absl::FromUnixMillis(generation.started_ms()),
                          absl::UTCTimeZone());
}

std::string RenderTable(Jobs jobs) {
  std::string out;
  for (const v1::JobStatus& job : jobs) {
    absl::StrAppend(&out, out.empty() ? "" : "\n", "job ", Printable(job.settings().job_id()), ": ",
                    Printable(Headline(job)), "\n");
    if (!job.waiting_for().empty())
      absl::StrAppend(&out, "  waiting for ", Printable(job.waiting_for()), "\n");
    AppendTraining(out, job);
    if (!job.nodes().empty()) AppendNodes(out, job);
    for (const v1::Generation& generation :
         job.history() | std::views::drop(std::max(0, job.history_size() - kMostGenerations))) {
      absl::StrAppend(&out, "  generation ", generation.generation(), ", from ",
                      StartTime(generation), ": ", Printable(Outcome(generation)), "\n");
    }
  }
  return jobs.empty() ? "no jobs\n" : out;
}

}  // namespace ptlaunch::control
