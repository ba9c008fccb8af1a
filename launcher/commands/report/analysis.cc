#include "launcher/commands/report/analysis.h"

#include <algorithm>
#include <cmath>
#include <map>
#include <optional>
#include <tuple>
#include <utility>

#include "lib/job/timesheet.h"
#include "lib/text/text.h"

namespace ptlaunch::report {
namespace {

using BestSteps = std::map<std::string, int64_t>;  // By numbering.

// A run cannot know how far the runs before it had come, so it has counted their steps as new. The
// history has only each generation's first and last step, so the steps are taken to be equally
// long.
void MoveRepeatedSteps(const BestSteps& earlier, bool follows_steps, BestSteps& own, Run& run) {
  for (auto& [number, generation] : run.generations) {
    if (!generation.first_step || !generation.last_step) continue;
    const auto reached = earlier.find(generation.numbering);
    if (follows_steps && reached == earlier.end()) run.timesheet.set_may_hide_redoing(true);
    if (generation.numbering.empty()) continue;
    const int64_t first = generation.first_step->step();
    const int64_t last = generation.last_step->step();
    int64_t& best = own.try_emplace(generation.numbering, first).first->second;
    const int64_t new_from = std::max(first, std::exchange(best, std::max(best, last)));
    if (reached == earlier.end() || new_from >= std::min(last, reached->second)) continue;
    const double share = static_cast<double>(std::min(last, reached->second) - new_from) /
                         static_cast<double>(last - new_from);
    const int64_t moved =
        std::min<int64_t>(std::llround(share * static_cast<double>(generation.spent.training_ms())),
                          run.timesheet.spent().training_ms());
    for (v1::TimeSpent* spent : {&generation.spent, run.timesheet.mutable_spent()}) {
      spent->set_training_ms(spent->training_ms() - moved);
      spent->set_redoing_ms(spent->redoing_ms() + moved);
    }
  }
}

void AddUpRuns(Analysis& analysis) {
  BestSteps earlier;
  bool follows_steps = false;
  const Run* before = nullptr;
  for (Run& run : analysis.story.runs) {
    BestSteps own;
    MoveRepeatedSteps(earlier, follows_steps, own, run);
    for (const auto& [numbering, step] : own)
      earlier[numbering] = std::max(earlier[numbering], step);
    follows_steps |= run.timesheet.shows_steps();
    // Whatever follows a success is other work.
    if (run.exit_code == 0) std::tie(earlier, follows_steps) = std::pair(BestSteps(), false);

    v1::Timesheet& total = analysis.total;
    Add(*total.mutable_spent(), run.timesheet.spent());
    total.set_shows_steps(total.shows_steps() || run.timesheet.shows_steps());
    total.set_may_hide_redoing(total.may_hide_redoing() || run.timesheet.may_hide_redoing());
    if (before != nullptr)
      analysis.between_runs_ms += std::max<int64_t>(0, run.began_ms - before->last_ms);
    before = &run;
  }
}

std::vector<Loss> LossesOf(const Story& story) {
  std::map<v1::Cause::Kind, Loss> by_kind;
  // The loss that the next generation's start belongs to.
  Loss* open = nullptr;
  for (const Run& run : story.runs) {
    int64_t idle_since = run.began_ms;
    for (const auto& [number, generation] : run.generations) {
      v1::TimeSpent part;
      if (open != nullptr) {
        part.set_waiting_ms(
            generation.spent.waiting_ms() +
            (idle_since == 0 ? 0 : std::max<int64_t>(0, generation.started_ms - idle_since)));
        part.set_starting_ms(generation.spent.starting_ms());
        part.set_redoing_ms(generation.spent.redoing_ms());
        Add(open->spent, part);
      }
      idle_since = generation.ended_ms;
      if (OutcomeOf(generation) == Outcome::kSucceeded) {
        open = nullptr;
        continue;
      }
      // A generation without an end is still running, unless something follows it.
      if (!generation.cause && &run == &story.runs.back() &&
          number == run.generations.rbegin()->first)
        continue;
      const auto kind = generation.cause ? generation.cause->kind : v1::Cause::KIND_UNSPECIFIED;
      open = &by_kind.try_emplace(kind, Loss{kind}).first->second;
      ++open->count;
      part.Clear();
      part.set_stalled_ms(generation.spent.stalled_ms());
      part.set_stopping_ms(generation.spent.stopping_ms());
      Add(open->spent, part);
    }
  }
  std::vector<Loss> losses;
  losses.reserve(by_kind.size());
  for (auto& [kind, loss] : by_kind) losses.push_back(std::move(loss));
  std::ranges::stable_sort(losses, std::greater(),
                           [](const Loss& loss) { return WallOf(loss.spent); });
  return losses;
}

std::vector<NotableHost> HostsOf(const Story& story) {
  std::map<std::string, NotableHost, decltype(&NaturalLess)> by_name(&NaturalLess);
  for (const Run& run : story.runs) {
    for (const auto& [name, host] : run.hosts) {
      if (host.failures == 0 && !host.evicted && host.reason.empty()) continue;
      Host& sum = by_name[name].record;
      if (!host.slurm_node.empty()) sum.slurm_node = host.slurm_node;
      sum.failures += host.failures;
      if (host.evicted || !sum.evicted) sum.reason = host.reason;
      sum.evicted |= host.evicted;
    }
    for (const auto& [number, generation] : run.generations) {
      const std::optional<Cause>& cause = generation.cause;
      if (cause && cause->kind == v1::Cause::NODE_LOST && !cause->host.empty())
        ++by_name[cause->host].losses;
    }
  }
  std::vector<NotableHost> hosts;
  for (auto& [name, host] : by_name) {
    host.name = name;
    hosts.push_back(std::move(host));
  }
  std::ranges::stable_sort(hosts, std::greater(), [](const NotableHost& host) {
    return std::tuple(host.record.evicted, host.losses, host.record.failures);
  });
  return hosts;
}

}  // namespace

Analysis Analyse(Story story) {
  Analysis analysis{.story = std::move(story)};
  AddUpRuns(analysis);
  analysis.losses = LossesOf(analysis.story);
  analysis.hosts = HostsOf(analysis.story);
  return analysis;
}

Outcome OutcomeOf(const Generation& generation) {
  return OutcomeFor(generation.cause.transform([](const Cause& cause) { return cause.kind; }),
                    generation.ended_ms != 0);
}

Outcome OutcomeOf(const Run& run) {
  if (!run.exit_code) return Outcome::kUnfinished;
  if (run.exit_code == 0) return Outcome::kSucceeded;
  const bool was_cancelled = run.cause && OutcomeFor(run.cause->kind) == Outcome::kCancelled;
  return was_cancelled ? Outcome::kCancelled : Outcome::kFailed;
}

}  // namespace ptlaunch::report
