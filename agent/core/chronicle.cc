#include "agent/core/chronicle.h"

#include <algorithm>
#include <string_view>
#include <utility>

#include "absl/strings/str_cat.h"
#include "lib/failure/report.h"
#include "lib/job/timesheet.h"
#include "lib/text/text.h"

namespace ptlaunch::agent {
namespace {

using enum HistoryEntry::Kind;

constexpr absl::Duration kShortestProgressGap = absl::Seconds(1);
constexpr absl::Duration kLongestProgressGap = absl::Minutes(2);

// A message may go on with stacks, or with a worker's quoted output, whose last line says most.
std::string OneLine(const std::string& message) {
  constexpr std::string_view kQuote = "\n  | ";
  std::string first = message.substr(0, message.find('\n'));
  if (!first.ends_with(':')) return first;
  const size_t quote = message.rfind(kQuote);
  std::string head = first.substr(0, first.rfind(". "));
  if (quote == std::string::npos) return head;
  const std::string rest = message.substr(quote + kQuote.size());
  return absl::StrCat(head, ": ", rest.substr(0, rest.find('\n')));
}

}  // namespace

std::vector<Effect> Chronicle::Take(const v1::Directive& directive, Role role) {
  std::vector<Effect> effects;
  coordinators_ledger_version_ = directive.ledger_version();
  was_released_last_ = directive.has_release() && directive.duty() == v1::Directive::HERALD;
  // Only a coordinator in office states its capabilities, and only to the nodes of its job.
  if (directive.capabilities() != 0 && !role.has_verdict) {
    duty_ = directive.duty();
    // A herald has a deputy only if the herald would be lost together with the coordinator.
    is_stand_in_ = duty_ == v1::Directive::DEPUTY ||
                   (duty_ == v1::Directive::HERALD && !role.hosts_coordinator);
    in_doubt_ = directive.in_doubt();
    on_loss_ = directive.succession().on_loss();
    on_silence_ = directive.succession().on_silence();
    goodbye_ = directive.succession().has_goodbye();
  }
  if (writes_history() && last_generation_ == 0 && !std::exchange(has_written_launch_, true))
    effects.emplace_back(NewEntry(kLaunch));
  if (const v1::Generation& ended = directive.ended();
      ended.generation() > last_restart_ && (!role.is_leaving || goodbye_)) {
    last_restart_ = last_generation_ = ended.generation();
    restarts_used_ = ended.restarts_used();
    history_.Record(ended);
    if (role.tells_of_restart) {
      effects.emplace_back(
          Say{DescribeRestart(ended, max_restarts_, shows_times_ ? FailureTime(ended) : 0),
              Say::Scope::kJob});
    }
    if (writes_history()) {
      HistoryEntry entry = NewEntry(kGenerationEnd, &ended);
      if (directive.has_ledger()) entry.ledger = directive.ledger();
      effects.emplace_back(std::move(entry));
    }
    if (runs_hooks() && ended.cause().kind() != v1::Cause::HOSTS_CHECKED) {
      JobEvent event =
          NewEvent(JobEvent::Kind::kRestart, OneLine(DescribeRestart(ended, max_restarts_)));
      event.cause = ended.cause();
      if (directive.has_ledger()) event.ledger = directive.ledger();
      effects.emplace_back(std::move(event));
    }
  }
  if (directive.ledger().version() > ledger_.version()) TakeLedger(directive.ledger(), effects);
  TakeTicket(directive.has_run() ? directive.run() : directive.wait().running(),
             directive.has_run() || role.tells_of_restart, effects);
  return effects;
}

void Chronicle::TakeLedger(const v1::Ledger& ledger, std::vector<Effect>& effects) {
  const v1::Ledger before = std::exchange(ledger_, ledger);
  for (const v1::HostRecord& record : ledger_.records()) {
    const auto known = std::ranges::find(before.records(), record.host(), &v1::HostRecord::host);
    const bool was_evicted = known != before.records().end() && known->evicted();
    if (record.evicted() == was_evicted || record.is_old_news()) continue;
    const bool is_cleared =
        record.standing() == v1::HostRecord::TRUSTED && !record.reason().empty();
    if (!record.evicted() && !is_cleared) continue;
    const std::string text = Printable(absl::StrCat(record.evicted() ? "evicted " : "cleared ",
                                                    record.host(), ": ", record.reason()));
    effects.emplace_back(Say{text, Say::Scope::kJob});
    if (!record.evicted() || !runs_hooks()) continue;
    JobEvent event = NewEvent(JobEvent::Kind::kEviction, text);
    event.evicted = record;
    effects.emplace_back(std::move(event));
    if (!keeps_history_) continue;
    HistoryEntry entry = NewEntry(HistoryEntry::Kind::kEviction);
    entry.evicted = record;
    effects.emplace_back(std::move(entry));
  }
}

void Chronicle::TakeTicket(const v1::Ticket& ticket, bool tells, std::vector<Effect>& effects) {
  if (ticket.generation() <= last_generation_) return;
  last_generation_ = ticket.generation();
  restarts_used_ = ticket.restarts_used();
  has_several_hosts_ |= ticket.host_count() > 1;
  run_id_ = ticket.run_id();
  next_progress_ = -absl::InfiniteDuration();
  if (writes_history()) {
    const v1::Generation start = StartOf(ticket);
    effects.emplace_back(NewEntry(kStart, &start));
  }
  if (!tells) return;
  if (!ticket.changes().empty())
    effects.emplace_back(Say{Printable(ticket.changes()), Say::Scope::kJob});
  if (ticket.checks_pairs()) {
    effects.emplace_back(
        Say{"the job keeps failing with no host to blame, so pairs of hosts are "
            "checked before it goes on",
            Say::Scope::kJob});
  }
}

void Chronicle::CopyTo(v1::AgentState& state, bool link_is_new) const {
  state.set_ledger_version(ledger_.version());
  if (ledger_.version() > (link_is_new ? 0 : coordinators_ledger_version_))
    *state.mutable_ledger() = ledger_;
}

// A single failure is told in full by the job's own last message.
std::string Chronicle::DescribeHosts() const {
  const bool has_bad_host =
      std::ranges::any_of(ledger_.records(), [](const v1::HostRecord& record) {
        return record.evicted() || record.standing() > v1::HostRecord::STRUCK_OUT;
      });
  return has_bad_host || (has_several_hosts_ && last_restart_ > 0)
             ? ptlaunch::DescribeHosts(ledger_)
             : "";
}

std::optional<JobEvent> Chronicle::EndEvent(const Ending& ending, const std::string& message,
                                            bool has_verdict, bool lost_coordinator) const {
  const bool has_duty = duty_ == v1::Directive::HERALD;
  if (!was_released_last_ && !(has_verdict && has_duty) && !(lost_coordinator && stands_in()))
    return std::nullopt;
  JobEvent event =
      NewEvent(JobEvent::Kind::kEnd, ending.cause ? OneLine(message) : "the job succeeded");
  event.cause = ending.cause;
  return event;
}

std::optional<HistoryEntry> Chronicle::ProgressIfDue(absl::Duration now, const StepTally& steps) {
  if (!writes_history() || now < next_progress_ || !steps.TimeToFirstStep()) return std::nullopt;
  const v1::Generation current = steps.EntryAt(now, std::nullopt);
  // At most a tenth of the generation is then missing from the history.
  next_progress_ = now + std::clamp(absl::Milliseconds(WallOf(current.spent())) / 10,
                                    kShortestProgressGap, kLongestProgressGap);
  return NewEntry(kProgress, &current);
}

std::vector<HistoryEntry> Chronicle::LastEntries(const Ending& ending, bool tells_of_end) const {
  std::vector<HistoryEntry> entries;
  if (!keeps_history_ || (!tells_of_end && !runs_hooks())) return entries;
  // A herald that leaves cannot be sure that another node will record the generation's end.
  if (!ending.history.empty() && ending.history.back().generation() > last_restart_)
    entries.push_back(NewEntry(kGenerationEnd, &ending.history.back()));
  if (!tells_of_end) return entries;
  HistoryEntry& end = entries.emplace_back(NewEntry(HistoryEntry::Kind::kEnd));
  end.timesheet = ending.timesheet;
  end.cause = ending.cause;
  return entries;
}

HistoryEntry Chronicle::NewEntry(HistoryEntry::Kind kind, const v1::Generation* generation) const {
  HistoryEntry entry{.kind = kind, .run_id = run_id_, .ledger = ledger_};
  if (generation == nullptr) return entry;
  entry.generation = *generation;
  if (generation->has_timesheet()) entry.timesheet = generation->timesheet();
  return entry;
}

JobEvent Chronicle::NewEvent(JobEvent::Kind kind, std::string summary) const {
  return {.kind = kind,
          .summary = std::move(summary),
          .generation = last_generation_,
          .restarts_used = restarts_used_,
          .ledger = ledger_};
}

}  // namespace ptlaunch::agent
