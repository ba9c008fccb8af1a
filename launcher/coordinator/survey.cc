#include "launcher/coordinator/survey.h"

#include <utility>

#include "absl/strings/str_cat.h"
#include "lib/failure/cause.h"
#include "lib/failure/rank_ranges.h"
#include "lib/text/text.h"

namespace ptlaunch::coordinator {
namespace {

constexpr absl::Duration kPatience = absl::Seconds(5);
constexpr absl::Duration kLongestLull = absl::Seconds(2);

}  // namespace

Survey::Survey(absl::Duration now, uint64_t id) : id_(id), deadline_(now + kPatience) {}

void Survey::TakeAnswer(absl::Duration now, const v1::AgentState& state) {
  if (state.survey() != id_ || !answered_.insert(IdOf(state)).second) return;
  last_answer_ = now;
  for (const v1::Stack& stack : state.stacks()) stacks_.Add(stack);
}

bool Survey::IsOver(absl::Duration now, int members) const {
  // Asking thousands of members can take longer than kPatience, and a hang is declared only once
  // all have answered. A user's command has a time limit of its own, so it gets what there is.
  const bool may_overrun = calls_.empty() && now - last_answer_ < kLongestLull;
  return std::ssize(answered_) >= members || (now >= deadline_ && !may_overrun);
}

v1::Diagnosis Survey::Conclude(std::span<const int> silent) {
  v1::Diagnosis diagnosis = Diagnose(stacks_.Take());
  if (!silent.empty()) {
    diagnosis.set_conclusion(absl::StrCat("no answer from ", ListNumbers("node rank", silent),
                                          "; among the rest, ", diagnosis.conclusion()));
  }
  return diagnosis;
}

v1::Cause HangCause(v1::Diagnosis diagnosis, std::string_view progress, absl::Duration timeout) {
  v1::Cause cause = MakeCause(
      v1::Cause::HANG,
      absl::StrCat("no ", progress, " for ", InSeconds(timeout), "; ", diagnosis.conclusion()));
  if (!diagnosis.suspects().empty()) cause.set_hostname(diagnosis.stacks(0).hostname());
  ToRanges(diagnosis);
  *cause.mutable_evidence()->mutable_diagnosis() = std::move(diagnosis);
  return cause;
}

}  // namespace ptlaunch::coordinator
