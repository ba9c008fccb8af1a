#include "launcher/commands/report/sections.h"

#include <algorithm>
#include <ranges>
#include <utility>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"
#include "launcher/commands/report/advice.h"
#include "lib/job/timesheet.h"
#include "lib/text/text.h"

namespace ptlaunch::report {
namespace {

constexpr size_t kMostEvents = 200;
constexpr int kMostHosts = 50;

std::string_view InWords(v1::Cause::Kind kind) {
  switch (kind) {
    case v1::Cause::WORKER_EXITED:
      return "a worker exited with an error";
    case v1::Cause::WORKER_SIGNALLED:
      return "a signal killed a worker";
    case v1::Cause::WORKER_NOT_STARTED:
      return "a worker could not start";
    case v1::Cause::NODE_LOST:
    case v1::Cause::COORDINATOR_REPLACED:
      return "a node or the coordinator was lost";
    case v1::Cause::HANG:
      return "the job hung";
    case v1::Cause::NODE_SIGNALLED:
      return "a signal stopped a launcher";
    case v1::Cause::STOP_REQUESTED:
      return "a user stopped the job";
    case v1::Cause::NODE_DRAINED:
      return "a user drained a node";
    case v1::Cause::NODE_EVICTED:
      return "a node was evicted";
    case v1::Cause::NODES_JOINED:
      return "nodes joined";
    case v1::Cause::HOSTS_CHECKED:
      return "the hosts were checked in pairs";
    case v1::Cause::LAUNCHER_FAILED:
      return "a launcher failed";
    case v1::Cause::KIND_UNSPECIFIED:
      return "no cause was recorded";
    default:
      return "the job could not run as it was set up";
  }
}

std::string_view InWords(Outcome outcome) {
  switch (outcome) {
    case Outcome::kCancelled:
      return "was cancelled";
    case Outcome::kReformed:
      return "ended";
    case Outcome::kUnfinished:
      return "was last seen";
    default:
      return NameOf(outcome);
  }
}

std::string Times(int64_t count) { return count == 1 ? "once" : Count(count, "time"); }

std::string Describe(const Cause& cause) {
  return absl::StrCat(cause.summary, cause.error.empty() ? "" : "; its last output: ", cause.error);
}

std::string DescribeEnd(const Run& run) {
  if (!run.exit_code) return "has no recorded end: it is still running, or it was killed outright";
  if (run.exit_code == 0) return "succeeded";
  return absl::StrCat(InWords(OutcomeOf(run)), " with exit code ", *run.exit_code,
                      run.cause ? ": " + Describe(*run.cause) : "");
}

std::string DescribeEnd(const Generation& generation) {
  std::string text =
      absl::StrCat("generation ", generation.number, " ", InWords(OutcomeOf(generation)));
  if (const auto& last = generation.last_step) {
    absl::StrAppend(&text, " after ",
                    generation.numbering.empty() ? Count(last->step(), "step")
                                                 : absl::StrCat("step ", last->step()));
  }
  return generation.cause ? absl::StrCat(text, ": ", Describe(*generation.cause)) : text;
}

using Event = std::pair<int64_t, std::string>;

std::vector<Event> EventsOf(const Run& run) {
  std::vector<Event> events;
  for (const auto& [number, generation] : run.generations) {
    events.emplace_back(
        generation.started_ms,
        absl::StrCat("generation ", number, " started with ", Count(generation.world_size, "rank"),
                     " on ", Count(generation.nodes, "node")));
    if (const auto& first = generation.first_step) {
      absl::StrAppend(
          &events.back().second, ", and finished ",
          generation.numbering.empty() ? "its first step" : absl::StrCat("step ", first->step()),
          " after ",
          DescribeMillis(std::max<int64_t>(0, first->time_ms() - generation.started_ms)));
    }
    const int64_t end = generation.stopped_ms != 0 ? generation.stopped_ms
                        : generation.ended_ms != 0 ? generation.ended_ms
                        : generation.last_step     ? generation.last_step->time_ms()
                                                   : 0;
    if (end != 0 || generation.cause) events.emplace_back(end, DescribeEnd(generation));
  }
  for (const auto& [name, host] : run.hosts) {
    if (host.evicted_ms == 0) continue;
    // The news of an eviction comes with the start of the generation that runs without the host.
    int64_t time = host.evicted_ms;
    for (const auto& [number, generation] : run.generations) {
      if (generation.started_ms <= host.evicted_ms &&
          host.evicted_ms < generation.started_ms + 1000)
        time = generation.started_ms;
    }
    const auto later =
        std::ranges::find_if(events, [time](const Event& event) { return event.first >= time; });
    events.emplace(later, time, name + " was evicted");
  }
  return events;
}

Section Events(const Story& story) {
  Section section{"What happened"};
  const auto add = [&section](int64_t time, std::string text) {
    section.rows.push_back({time == 0 ? "" : LocalTime(time), std::move(text)});
  };
  for (const auto& [index, run] : std::views::enumerate(story.runs)) {
    const bool is_one_of_several = story.runs.size() > 1;
    if (is_one_of_several)
      add(run.began_ms, absl::StrCat("run ", index + 1, " began as job ", run.job_id));
    for (auto& [time, text] : EventsOf(run)) add(time, std::move(text));
    if (is_one_of_several) add(run.last_ms, absl::StrCat("run ", index + 1, " ", DescribeEnd(run)));
  }
  if (section.rows.size() > kMostEvents) {
    const auto omitted = static_cast<int64_t>(section.rows.size() - kMostEvents);
    section.rows.erase(section.rows.begin() + 1, section.rows.begin() + omitted);
    section.rows.front() = {"", Count(omitted, "earlier event") + "; --json lists all"};
  }
  return section;
}

Section Hosts(const Analysis& analysis, bool to_report) {
  Section section{to_report ? "Hosts to report" : "Hosts that had a failure"};
  int omitted = 0;
  for (const NotableHost& host : analysis.hosts) {
    if (host.should_be_reported() != to_report) continue;
    std::vector<std::string> facts;
    if (host.record.failures > 0 && !host.record.reason.contains("blamed for"))
      facts.push_back(Count(host.record.failures, "failure"));
    if (host.losses > 0) facts.push_back("lost " + Times(host.losses));
    if (host.record.evicted) facts.emplace_back("evicted");
    std::string text = absl::StrJoin(facts, ", ");
    if (!host.record.reason.empty())
      absl::StrAppend(&text, text.empty() ? "" : ": ", host.record.reason);
    if (section.rows.size() < kMostHosts) {
      section.rows.push_back({host.name, std::move(text)});
    } else {
      ++omitted;
    }
  }
  if (omitted > 0) section.rows.push_back({"", Count(omitted, "more host") + "; --json lists all"});
  return section;
}

Section Stragglers(const Run& run) {
  Section section{"Ranks that were late at each step"};
  for (const auto& [number, generation] : run.generations) {
    if (generation.last_step || !generation.stragglers.empty()) section.rows.clear();
    for (const v1::Straggler& straggler : generation.stragglers) {
      section.rows.push_back(
          {straggler.hostname(),
           absl::StrFormat("rank %d, by %.0f ms", straggler.rank(), 1000 * straggler.lag())});
    }
  }
  return section;
}

Section Time(const Analysis& analysis) {
  Section section{"Where the time went"};
  const v1::TimeSpent& spent = analysis.total.spent();
  for (const TimePart& part : TimeParts()) {
    if (part.Of(spent) <= 0) continue;
    const double share = static_cast<double>(part.Of(spent)) / static_cast<double>(WallOf(spent));
    section.rows.push_back({std::string(part.name), DescribeMillis(part.Of(spent)),
                            absl::StrFormat("%.1f%%", 100 * share), std::string(part.meaning)});
  }
  if (analysis.story.runs.size() > 1) {
    section.rows.push_back({"between runs", DescribeMillis(analysis.between_runs_ms), "",
                            "not counted, since the job held no machines"});
  }
  return section;
}

Section Losses(const Analysis& analysis) {
  Section section{"Time lost by cause"};
  for (const Loss& loss : analysis.losses) {
    std::vector<std::string> parts;
    for (const TimePart& part : TimeParts()) {
      if (part.Of(loss.spent) >= 50)
        parts.push_back(absl::StrCat(DescribeMillis(part.Of(loss.spent)), " ", part.name));
    }
    // Without steps, nobody can tell how long the workers took to start or how much they repeated.
    const bool is_known = analysis.total.shows_steps();
    section.rows.push_back(
        {std::string(InWords(loss.kind)), Times(loss.count) + ",",
         is_known ? "at a cost of " + DescribeMillis(WallOf(loss.spent)) : "at an unknown cost",
         parts.empty() ? "" : absl::StrCat("(", absl::StrJoin(parts, ", "), ")")});
  }
  return section;
}

}  // namespace

std::vector<std::string> Headlines(const Analysis& analysis) {
  const Run& last = analysis.story.runs.back();
  std::vector<std::string> lines = {absl::StrCat("job ", last.job_id, " ", DescribeEnd(last)),
                                    DescribeGoodput(analysis.total)};
  if (const auto& host = analysis.story.early_leaver) {
    lines.push_back(
        absl::StrCat("this is how the job ended on ", *host,
                     ", which left without the job's result; other nodes may have carried on"));
  }
  if (const int64_t skipped = analysis.story.skipped_lines; skipped > 0)
    lines.push_back("skipped " + Count(skipped, "line") + " that had been cut short or damaged");
  return lines;
}

std::vector<Section> Sections(const Analysis& analysis) {
  Section advice{"What to change"};
  for (std::string& text : Advise(analysis)) advice.rows.push_back({std::move(text)});
  std::vector<Section> sections = {Events(analysis.story),
                                   Hosts(analysis, /*to_report=*/true),
                                   Hosts(analysis, /*to_report=*/false),
                                   Stragglers(analysis.story.runs.back()),
                                   Time(analysis),
                                   Losses(analysis),
                                   std::move(advice)};
  std::erase_if(sections, [](const Section& section) { return section.rows.empty(); });
  return sections;
}

std::string RenderText(const Analysis& analysis) {
  std::string out;
  for (const std::string& line : Headlines(analysis)) absl::StrAppend(&out, Printable(line), "\n");
  for (const Section& section : Sections(analysis)) {
    absl::StrAppend(&out, "\n", section.title, "\n");
    std::vector<int> widths(section.rows.front().size());
    for (const Section::Row& row : section.rows) {
      for (size_t i = 0; i + 1 < row.size(); ++i)
        widths[i] = std::max(widths[i], static_cast<int>(Printable(row[i]).size()));
    }
    for (const Section::Row& row : section.rows) {
      for (size_t i = 0; i < row.size(); ++i)
        absl::StrAppendFormat(&out, "  %-*s", widths[i], Printable(row[i]));
      out.erase(out.find_last_not_of(' ') + 1);
      out += '\n';
    }
  }
  return out;
}

}  // namespace ptlaunch::report
