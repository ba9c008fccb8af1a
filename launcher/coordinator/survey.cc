#include "launcher/coordinator/survey.h"

#include <algorithm>
#include <utility>

#include "absl/strings/str_cat.h"
#include "lib/failure/diagnosis.h"
#include "lib/text/text.h"

namespace ptlaunch::coordinator {
namespace {

// After a failure every second of the survey delays the restart.
bool IsUrgent(Concern concern) { return concern >= Concern::kLoggedTimeout; }

absl::Duration PatienceFor(Concern concern) { return absl::Seconds(IsUrgent(concern) ? 2 : 5); }
absl::Duration LongestLullFor(Concern concern) {
  return absl::Seconds(IsUrgent(concern) ? 0.4 : 2);
}

}  // namespace

Survey::Survey(absl::Duration now, uint64_t id, Concern concern)
    : id_(id), concern_(concern), deadline_(now + PatienceFor(concern)) {}

void Survey::TakeAnswer(absl::Duration now, const v1::AgentState& state) {
  if (state.survey() != id_ || !answered_.insert(IdOf(state)).second) return;
  last_answer_ = now;
  for (const v1::Stack& stack : state.stacks()) stacks_.Add(stack);
  records_.insert(records_.end(), state.records().begin(), state.records().end());
}

bool Survey::IsOver(absl::Duration now, int members) const {
  // Asking thousands of members can take longer than the deadline, and a hang is declared only once
  // all have answered. A user's command has a time limit of its own, so it gets what there is.
  const bool may_overrun = calls_.empty() && now - last_answer_ < LongestLullFor(concern_);
  return std::ssize(answered_) >= members || (now >= deadline_ && !may_overrun);
}

Findings Survey::Conclude(Testimony testimony, std::span<const int> silent) {
  testimony.stacks = stacks_.Take();
  testimony.records = std::move(records_);
  Findings findings{.all_answered = silent.empty()};
  for (const v1::Records& records : testimony.records) {
    findings.has_records |= records.readable();
    findings.has_timed_out |= records.overdue() || records.symptom() == v1::TIMED_OUT;
    findings.handles_errors |= records.handles_errors();
  }
  findings.has_exited =
      std::ranges::contains(testimony.stacks, v1::Stack::EXITED, &v1::Stack::condition);
  testimony.had_time |= findings.has_timed_out;
  v1::Diagnosis& diagnosis = findings.diagnosis = Diagnose(testimony);
  if (!silent.empty() && diagnosis.collective().empty()) {
    diagnosis.set_conclusion(absl::StrCat("no answer from ", ListNumbers("node rank", silent),
                                          "; among the rest, ", diagnosis.conclusion()));
  }
  return findings;
}

}  // namespace ptlaunch::coordinator
