#include "launcher/coordinator/watch.h"

#include <algorithm>
#include <utility>

#include "absl/strings/str_cat.h"
#include "lib/failure/cause.h"
#include "lib/job/capabilities.h"
#include "lib/text/text.h"

namespace ptlaunch::coordinator {
namespace {

using v1::AgentState;
using v1::Cause;

// After an NCCL error each rank writes PyTorch's own dump file. A rank needs up to a second to
// learn of the error, and about two more to import what the dump needs.
constexpr absl::Duration kTimeForDumps = absl::Seconds(5);
constexpr absl::Duration kPauseBetweenAlarmNotices = absl::Minutes(1);
constexpr size_t kLongestNotice = 1000;

Cause HangCause(std::string_view event, v1::Diagnosis diagnosis) {
  Cause cause = MakeCause(Cause::HANG, "");
  NameCulprit(cause, event, std::move(diagnosis));
  return cause;
}

std::string NoProgressFor(const AgentState::Stall& stall) {
  return "no progress for " + InSeconds(absl::Seconds(stall.lasted_ms() / 1000));
}

}  // namespace

Watch::Watch(int member_count) : member_count_(member_count) {
  activities_[AgentState::ACTIVE] = member_count;
}

void Watch::Count(const Member& member, int weight) {
  activities_[member.activity] += weight;
  stalled_ += member.stall ? weight : 0;
  ended_ += member.ended ? weight : 0;
}

void Watch::AddMember(const AgentState& state) {
  if (members_.try_emplace(IdOf(state)).second && Can(state.node(), v1::INQUIRIES)) ++able_to_hold_;
}

void Watch::TakeReport(const AgentState& state) {
  Member& member = members_.at(IdOf(state));
  if (state.logged_timeouts() > member.logged_timeouts) {
    any_logged_timeout_ = true;
    alarm_ = std::max(alarm_, Concern::kLoggedTimeout);
  }
  if (state.dump_signalled() && !member.dump_signalled) alarm_ = Concern::kDumpSignal;
  Count(member, -1);
  member = {state.activity(), !state.busy(),
            state.has_stall() && state.busy() ? std::optional(state.stall()) : std::nullopt,
            state.logged_timeouts(), state.dump_signalled()};
  Count(member, 1);
  if (!HasStalled()) stall_ = StallState::kUnexamined;
  shows_work_ |= state.shows_work();
  if (!state.bad_loss().empty() && !std::exchange(told_of_bad_loss_, true))
    SetNotice(absl::StrCat("the loss is not finite: ", state.bad_loss()));
}

// Once any worker sends heartbeats, only heartbeats count as progress.
bool Watch::LooksHung() const {
  if (activities_[AgentState::BEATING] > 0) return false;
  return activities_[AgentState::BEATS_STOPPED] > 0 ||
         (activities_[AgentState::ACTIVE] == 0 && activities_[AgentState::QUIET] > 0);
}

Concern Watch::Due(const Blame& blame) const {
  if (blame.cause()) {
    // An agent of the first release stops its workers at once, and they would look like culprits.
    const bool inquires =
        blame.has_only_victims() && !victim_is_explained_ && able_to_hold_ == member_count_;
    return inquires ? Concern::kVictim : Concern::kNone;
  }
  if (alarm_ != Concern::kNone) return alarm_;
  if (LooksHung() && stall_ != StallState::kExcused) return Concern::kHang;
  return HasStalled() && stall_ == StallState::kUnexamined ? Concern::kStall : Concern::kNone;
}

bool Watch::HadTime(Concern concern, const Blame& blame) const {
  return concern <= Concern::kLoggedTimeout || any_logged_timeout_ ||
         (blame.cause() && blame.cause()->symptom() == v1::TIMED_OUT);
}

Blame::Change Watch::Conclude(absl::Duration now, Concern concern, Findings findings,
                              const v1::Settings& settings, Blame& blame) {
  // Each answer was a fresh state, so the concern may have passed.
  if (concern != Due(blame)) return Blame::Change::kNone;
  std::optional<Cause> cause;
  switch (concern) {
    case Concern::kNone:
      break;
    case Concern::kStall:
      ConcludeStall(findings, settings.hang_timeout_ms() == 0
                                  ? "The job is left running; --hang-timeout auto would stop it"
                                  : "The job is left running until --hang-timeout has passed");
      break;
    case Concern::kHang:
      cause = ConcludeHang(std::move(findings), settings);
      break;
    case Concern::kLoggedTimeout:
    case Concern::kDumpSignal:
      cause = ConcludeAlarm(now, concern, std::move(findings));
      break;
    case Concern::kVictim:
      victim_is_explained_ = true;
      blame.NoteDiagnosis(std::move(findings.diagnosis));
      break;
  }
  return cause ? blame.Report(*cause) : Blame::Change::kNone;
}

AgentState::Stall Watch::StallOfJob() const {
  AgentState::Stall job;
  job.set_lasted_ms(INT64_MAX);
  for (const auto& [id, member] : members_) {
    if (!member.stall) continue;
    job.set_lasted_ms(std::min(job.lasted_ms(), member.stall->lasted_ms()));
    job.set_had_pace(job.had_pace() || member.stall->had_pace());
  }
  return job;
}

void Watch::ConcludeStall(const Findings& findings, std::string_view consequence) {
  stall_ = StallState::kExamined;
  const AgentState::Stall stall = StallOfJob();
  // A job that has shown no pace may be a program whose progress ptlaunch cannot see.
  const bool has_firm_finding =
      findings.has_records && findings.diagnosis.finding() != v1::Diagnosis::NO_FINDING;
  if (!stall.had_pace() && !has_firm_finding) return;
  SetNotice(
      absl::StrCat(NoProgressFor(stall), "; ", findings.diagnosis.conclusion(), ". ", consequence));
}

std::optional<Cause> Watch::ConcludeHang(Findings findings, const v1::Settings& settings) {
  // A member that gave no answer may be making progress. If it is dead instead, its lease will end.
  if (!findings.all_answered) return std::nullopt;
  if (!settings.learns_hang_timeout() || !HasStalled()) {
    const std::string_view missing = activities_[AgentState::BEATS_STOPPED] > 0 ? "heartbeat"
                                     : shows_work_                              ? "progress"
                                                                                : "output";
    return HangCause(absl::StrCat("no ", missing, " for ",
                                  InSeconds(absl::Milliseconds(settings.hang_timeout_ms()))),
                     std::move(findings.diagnosis));
  }
  // The training is over, and the last ranks are perhaps uploading its result. No pace applies.
  if (findings.has_exited && findings.diagnosis.finding() == v1::Diagnosis::NO_FINDING) {
    ConcludeStall(findings, "Some ranks have finished and none waits, so the job is left running");
    stall_ = StallState::kExcused;
    return std::nullopt;
  }
  return HangCause(NoProgressFor(StallOfJob()), std::move(findings.diagnosis));
}

std::optional<Cause> Watch::ConcludeAlarm(absl::Duration now, Concern alarm, Findings findings) {
  alarm_ = Concern::kNone;
  // A script may print any text, such as the log of an earlier run.
  if (alarm == Concern::kLoggedTimeout && !findings.has_timed_out) return std::nullopt;
  const std::string_view event = findings.has_timed_out || any_logged_timeout_
                                     ? "an NCCL collective timed out"
                                     : "NCCL reported an error";
  if (!findings.handles_errors) {
    dumps_end_ = now + kTimeForDumps;
    return HangCause(event, std::move(findings.diagnosis));
  }
  if (now >= next_alarm_notice_) {
    next_alarm_notice_ = now + kPauseBetweenAlarmNotices;
    SetNotice(absl::StrCat(event, "; ", findings.diagnosis.conclusion(),
                           ". The script handles NCCL errors itself, so the job is left running"));
  }
  return std::nullopt;
}

void Watch::SetNotice(std::string text) {
  text.resize(std::min(text.size(), kLongestNotice));
  notice_ = std::move(text);
  notice_is_new_ = true;
}

bool Watch::TakeNews(absl::Duration now, const Blame& blame) {
  const bool holds =
      Due(blame) == Concern::kVictim || (now < dumps_end_ && blame.cause()->kind() == Cause::HANG);
  const bool has_changed = std::exchange(holds_, holds) != holds;
  return std::exchange(notice_is_new_, false) || has_changed;
}

}  // namespace ptlaunch::coordinator
