#include "launcher/commands/report/page.h"

#include <algorithm>
#include <map>
#include <set>
#include <vector>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "launcher/commands/report/sections.h"
#include "launcher/status/time_bar.h"
#include "lib/job/timesheet.h"
#include "lib/text/text.h"

namespace ptlaunch::report {
namespace {

// In a job with more hosts, only those that failed, came or went get a lane of their own.
constexpr size_t kMostLanes = 24;
constexpr size_t kMostRowsInFront = 12;

constexpr std::string_view kHead = R"(<!doctype html>
<html lang="en"><meta charset="utf-8"><meta name="viewport" content="width=device-width">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'">
<title>ptlaunch report</title>
<style>
body { font: 15px system-ui, sans-serif; margin: 2em auto; padding: 0 1em; max-width: 75em; color: #1c2430; background: #fff }
h1 { font-size: 1.3em; margin-bottom: .3em } h1, p, td:last-child { overflow-wrap: anywhere } h2 { font-size: 1.05em; margin: 1.6em 0 .5em }
table { border-collapse: collapse } td { padding: .25em 1.5em .25em 0; vertical-align: top; border-top: 1px solid #e4e7ed } td:not(:last-child) { white-space: nowrap }
.lanes { display: grid; grid-template-columns: fit-content(14em) 1fr; gap: 3px .8em; align-items: center }
.lanes > span { overflow: hidden; text-overflow: ellipsis; white-space: nowrap; font-size: .9em }
.lane { position: relative; height: 14px; background: #f1f3f7 } .lane.tall { height: 34px }
.lane > * { position: absolute; top: 0; bottom: 0; min-width: 2px; background: var(--part, #9db8d9) }
.lane > b { --part: #c4302b; min-width: 5px; margin-left: -2px; z-index: 2 } .lane > i:not(.training) { z-index: 1 }
.axis { display: flex; justify-content: space-between; color: #566070; font-size: .85em }
</style>
)";

class Timeline {
 public:
  explicit Timeline(const Story& story) {
    for (const Run& run : story.runs) {
      for (const auto& [number, generation] : run.generations) {
        if (generation.started_ms != 0) generations_.push_back(&generation);
      }
      if (run.began_ms == 0) continue;
      from_ = from_ == 0 ? run.began_ms : std::min(from_, run.began_ms);
      to_ = std::max(to_, run.last_ms);
      runs_.push_back(&run);
    }
  }

  std::string Render() const {
    if (to_ <= from_) return "";
    std::string out = "<h2>Timeline</h2><div class=lanes>" + Lane("The job", Parts(), "tall");
    AppendHosts(out);
    return absl::StrCat(
        out, "<span></span><div class=axis><span>", LocalTime(from_), "</span><span>",
        LocalTime(to_),
        "</span></div></div><p>A host's bar shows when the host had ranks, and a red "
        "mark shows a failure that was blamed on the host. Point at any part for "
        "its details.</p>");
  }

 private:
  static std::string Lane(std::string_view label, std::string_view marks,
                          std::string_view style = "") {
    return absl::StrCat("<span title='", HtmlText(label), "'>", HtmlText(label),
                        "</span><div class='lane ", style, "'>", marks, "</div>");
  }

  std::string Mark(std::string_view tag, std::string_view style, int64_t start, int64_t length,
                   std::string_view title) const {
    const auto percent = [this](int64_t time) {
      return 100 * static_cast<double>(std::clamp(time, from_, to_) - from_) /
             static_cast<double>(to_ - from_);
    };
    return absl::StrFormat("<%s class='%s' style='left:%.3f%%;width:%.3f%%' title='%s'></%s>", tag,
                           style, percent(start), percent(start + length) - percent(start),
                           HtmlText(title), tag);
  }

  // Saves are spread over a generation, but only their sum is known, so they are drawn as one part.
  std::string Parts() const {
    std::string marks;
    for (const Run* run : runs_) {
      int64_t time = run->began_ms;
      for (const auto& [number, generation] : run->generations) {
        if (generation.started_ms > time)
          marks += Mark("i", "waiting", time, generation.started_ms - time,
                        "waiting: " + DescribeMillis(generation.started_ms - time));
        time = generation.started_ms;
        for (const std::string_view name : {"waiting", "starting", "redoing", "training", "saving",
                                            "unknown", "stalled", "stopping"}) {
          const int64_t length =
              std::ranges::find(TimeParts(), name, &TimePart::name)->Of(generation.spent);
          if (length <= 0) continue;
          marks +=
              Mark("i", name, time, length,
                   absl::StrCat("generation ", number, ", ", name, ": ", DescribeMillis(length)));
          time += length;
        }
      }
    }
    return marks;
  }

  std::string Presence(const Generation& generation) const {
    return Mark("i", "", generation.started_ms, WallOf(generation.spent),
                absl::StrCat("generation ", generation.number));
  }

  void AppendHosts(std::string& out) const {
    struct Seen {
      std::vector<const Generation*> had_ranks;
      std::string failures;
    };
    std::map<std::string_view, Seen, decltype(&NaturalLess)> hosts(&NaturalLess);
    std::vector<const Generation*> listed;
    for (const Generation* generation : generations_) {
      if (!generation->hosts.empty()) listed.push_back(generation);
      for (const std::string_view host :
           std::set<std::string_view>(generation->hosts.begin(), generation->hosts.end()))
        hosts[host].had_ranks.push_back(generation);
      if (OutcomeOf(*generation) != Outcome::kFailed || generation->cause->host.empty()) continue;
      hosts[generation->cause->host].failures +=
          Mark("b", "", generation->stopped_ms != 0 ? generation->stopped_ms : generation->ended_ms,
               0, generation->cause->summary);
    }
    // Hosts that failed get lanes first, then hosts that came or went, and the rest only if all
    // fit.
    const auto priority = [&](const Seen& seen) {
      return !seen.failures.empty() ? 0 : seen.had_ranks.size() != listed.size() ? 1 : 2;
    };
    std::set<std::string_view> shown;
    for (int wanted = 0; wanted <= (hosts.size() <= kMostLanes ? 2 : 1); ++wanted) {
      for (const auto& [name, seen] : hosts) {
        if (priority(seen) == wanted && shown.size() < kMostLanes) shown.insert(name);
      }
    }
    std::string other_failures;
    for (const auto& [name, seen] : hosts) {
      if (!shown.contains(name)) {
        other_failures += seen.failures;
        continue;
      }
      std::string marks = seen.failures;
      for (const Generation* generation : seen.had_ranks) marks += Presence(*generation);
      out += Lane(name, marks);
    }
    if (shown.size() == hosts.size()) return;
    for (const Generation* generation : listed) other_failures += Presence(*generation);
    out += Lane(Count(std::ssize(hosts) - std::ssize(shown), "other host"), other_failures);
  }

  int64_t from_ = 0;
  int64_t to_ = 0;
  std::vector<const Run*> runs_;
  std::vector<const Generation*> generations_;
};

}  // namespace

std::string RenderPage(const Analysis& analysis) {
  std::string out = absl::StrCat(kHead, control::kTimeBarStyle);
  std::string_view tag = "h1";
  for (const std::string& line : Headlines(analysis)) {
    absl::StrAppend(&out, "<", tag, ">", HtmlText(line), "</", tag, ">");
    tag = "p";
  }
  absl::StrAppend(&out, control::RenderTimeBar(analysis.total.spent()),
                  Timeline(analysis.story).Render());
  // A long list would push the conclusions off the screen.
  std::vector<Section> sections = Sections(analysis);
  std::ranges::stable_partition(
      sections, [](const Section& section) { return section.rows.size() <= kMostRowsInFront; });
  for (const Section& section : sections) {
    absl::StrAppend(&out, "<h2>", section.title, "</h2><table>");
    for (const Section::Row& row : section.rows) {
      out += "<tr>";
      for (const std::string& cell : row) absl::StrAppend(&out, "<td>", HtmlText(cell));
    }
    out += "</table>\n";
  }
  return out + "</html>\n";
}

}  // namespace ptlaunch::report
