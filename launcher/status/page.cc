#include <algorithm>
#include <ranges>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "absl/time/clock.h"
#include "launcher/status/time_bar.h"
#include "launcher/status/views.h"
#include "lib/job/layout_message.h"
#include "lib/job/timesheet.h"
#include "lib/text/text.h"
#include "lib/topology/layout.h"

namespace ptlaunch::control {
namespace {

// Up to these sizes each node is a card that shows its ranks. Beyond them it is one square.
constexpr int kMostCards = 64;
constexpr int kMostRanks = 1024;
constexpr int kMostListed = 100;

constexpr std::string_view kHead = R"(<!doctype html>
<html lang="en"><meta charset="utf-8"><meta name="viewport" content="width=device-width">
<meta http-equiv="refresh" content="5"><title>ptlaunch</title>
<style>
body { font: 15px system-ui, sans-serif; margin: 2em auto; padding: 0 1em; max-width: 75em; color: #1c2430 }
h1 { font-size: 1.4em; margin: 1em 0 0; overflow-wrap: anywhere } h2 { font-size: 1.05em; margin: 1.5em 0 .5em }
table { border-collapse: collapse } td, th { text-align: left; padding: .25em 1.5em .25em 0; vertical-align: top }
th { color: #566070; font-weight: 500 } td:nth-child(2) { white-space: nowrap }
.grid { display: flex; flex-wrap: wrap; gap: 2px } .grid > i { width: 10px; height: 10px; background: var(--state) }
.card { border-left: 5px solid var(--state); background: #f1f3f7; padding: .4em .7em; margin: 0 6px 6px 0; max-width: 24em; overflow-wrap: anywhere }
.card .grid { margin-top: .3em } .card b { font: 12px monospace; min-width: 2.2em; padding: 3px 0; text-align: center; color: #000 }
.key { border-left: 12px solid var(--state); padding: 0 1em 0 .4em }
.timeline { display: flex; gap: 2px; margin-bottom: .6em } .timeline span { background: var(--state); color: #fff; min-width: 4px; padding: .2em 0; text-align: center; overflow: hidden }
.running, .done { --state: #24803f } .spare { --state: #3c78c8 } .waiting, .starting, .leaving, .stopping { --state: #b87800 } .unreachable, .failed { --state: #c4302b }
</style>
)";

void AppendCard(std::string& out, const v1::NodeStatus& node, const topology::Group* tp) {
  absl::StrAppend(&out, "<div class='card ", HtmlText(node.state()), "'>",
                  HtmlText(node.hostname()), " &middot; ", HtmlText(node.state()),
                  "<div class=grid>");
  for (int rank = node.base_rank(); node.has_node_rank() && rank < node.base_rank() + node.nproc();
       ++rank) {
    const int group = tp == nullptr || tp->size() == 1 ? 0 : tp->Index(rank);
    absl::StrAppend(&out, "<b style='background:hsl(", (205 + (group * 137)) % 360, " 60% 80%)'>",
                    rank, "</b>");
  }
  out += "</div></div>";
}

void AppendNodes(std::string& out, const v1::JobStatus& job, const topology::Group* tp) {
  std::map<std::string, int> counts;
  for (const v1::NodeStatus& node : job.nodes()) ++counts[node.state()];
  const bool cards = job.nodes_size() <= kMostCards && job.world_size() <= kMostRanks;
  out += "<h2>Nodes</h2><p>";
  for (const auto& [state, count] : counts)
    absl::StrAppend(&out, "<span class='key ", HtmlText(state), "'>", count, " ", HtmlText(state),
                    "</span>");
  absl::StrAppend(
      &out, cards && tp != nullptr && tp->size() > 1 ? "Ranks of one colour form a tp group." : "",
      "</p><div class=grid>");
  for (const v1::NodeStatus& node : job.nodes()) {
    if (cards) {
      AppendCard(out, node, tp);
    } else {
      absl::StrAppend(&out, "<i class='", HtmlText(node.state()), "' title='",
                      HtmlText(node.hostname()), ": ranks ", RankRange(node), "'></i>");
    }
  }
  out += "</div>";
  if (cards) return;
  auto odd = job.nodes() | std::views::filter([&](const v1::NodeStatus& node) {
               return node.state() != job.phase() && node.state() != "waiting";
             });
  if (odd.empty()) return;
  out += "<p><table><tr><th>Host<th>Ranks<th>State";
  for (const v1::NodeStatus& node : odd | std::views::take(kMostListed))
    absl::StrAppend(&out, "<tr><td>", HtmlText(node.hostname()), "<td>", RankRange(node), "<td>",
                    HtmlText(node.state()));
  out += "</table>";
}

void AppendTraining(std::string& out, const v1::JobStatus& job) {
  if (!job.has_pace() && job.stragglers().empty() && !job.has_checkpoints()) return;
  out += "<h2>Training</h2>";
  if (job.has_pace()) absl::StrAppend(&out, "<p>", DescribePace(job.pace()), "</p>");
  out += "<table>";
  if (job.has_checkpoints())
    absl::StrAppend(&out, "<tr><th>Checkpoints<td>",
                    HtmlText(DescribeCheckpoints(job.checkpoints())));
  for (const v1::Number& number : job.pace().numbers())
    absl::StrAppend(&out, "<tr><th>", HtmlText(number.name()), "<td>", number.value());
  for (const v1::Straggler& straggler : job.stragglers()) {
    absl::StrAppend(&out, "<tr><th>Straggler<td>rank ", straggler.rank(), " (",
                    HtmlText(straggler.hostname()), ") is ", DescribeLag(straggler));
  }
  out += "</table>";
}

void AppendGroups(std::string& out, const topology::Layout& layout) {
  constexpr int kMostMembers = 8;
  out += "<h2>Groups</h2><table><tr><th>Name<th>Size<th>Count<th>Rank 0's";
  for (const topology::Group& group : layout.groups()) {
    if (group.size() == 1 && group.name() != "world") continue;
    absl::StrAppend(&out, "<tr><td>", group.name(), "<td>", group.size(), "<td>",
                    layout.world_size() / group.size(), "<td>");
    for (int place = 0; place < std::min(group.size(), kMostMembers); ++place)
      absl::StrAppend(&out, group.Member(0, place), " ");
    if (group.size() > kMostMembers)
      absl::StrAppend(&out, "&hellip; ", group.Member(0, group.size() - 1));
  }
  out += "</table>";
}

void AppendHistory(std::string& out, const v1::JobStatus& job) {
  const auto seconds = [now = absl::ToUnixMillis(absl::Now())](const v1::Generation& generation) {
    return std::max<int64_t>(0, (generation.ended_ms() == 0 ? now : generation.ended_ms()) -
                                    generation.started_ms()) /
           1000;
  };
  out += "<h2>Generations</h2><div class=timeline>";
  for (const v1::Generation& generation : job.history()) {
    absl::StrAppend(&out, "<span class=",
                    !generation.has_cause() ? "running"
                    : generation.charged()  ? "failed"
                                            : "leaving",
                    " style='flex:", seconds(generation) + 1, "' title='",
                    HtmlText(Outcome(generation)), "'>", generation.generation(), "</span>");
  }
  out += "</div><table><tr><th>Generation<th>Started<th>Lasted<th>Ranks<th>Outcome";
  for (const v1::Generation& generation : job.history() | std::views::reverse) {
    absl::StrAppend(&out, "<tr><td>", generation.generation(), "<td>", StartTime(generation),
                    "<td>", absl::FormatDuration(absl::Seconds(seconds(generation))), "<td>",
                    generation.world_size(), "<td>", HtmlText(Outcome(generation)));
  }
  out += "</table>";
}

}  // namespace

std::string RenderPage(Jobs jobs) {
  std::string out = absl::StrCat(kHead, kTimeBarStyle);
  if (jobs.empty()) out += "<h1>No jobs</h1>";
  for (const v1::JobStatus& job : jobs) {
    absl::StrAppend(&out, "<h1>Job ", HtmlText(job.settings().job_id()), "</h1><p>",
                    HtmlText(Headline(job)));
    if (!job.waiting_for().empty())
      absl::StrAppend(&out, "<br>Waiting for ", HtmlText(job.waiting_for()));
    const auto layout = topology::Layout::Create(FromMessage(job.settings().layout()),
                                                 job.world_size(), job.mics_intra_size());
    AppendTraining(out, job);
    if (job.has_timesheet()) {
      absl::StrAppend(&out, "<h2>Time</h2><p>", HtmlText(DescribeGoodput(job.timesheet())), "</p>",
                      RenderTimeBar(job.timesheet().spent()));
    }
    AppendNodes(out, job, layout ? layout->Find("tp") : nullptr);
    if (layout) AppendGroups(out, *layout);
    if (!job.history().empty()) AppendHistory(out, job);
  }
  return out + "</html>\n";
}

}  // namespace ptlaunch::control
