// Decides when one generation's workers must be surveyed, and what follows from the findings: a
// warning, a failure, or a diagnosis for Blame. docs/hangs.md gives the rules.
#ifndef PTLAUNCH_LAUNCHER_COORDINATOR_WATCH_H_
#define PTLAUNCH_LAUNCHER_COORDINATOR_WATCH_H_

#include <array>
#include <optional>
#include <string>

#include "absl/container/flat_hash_map.h"
#include "absl/time/time.h"
#include "launcher/coordinator/survey.h"
#include "lib/failure/blame.h"

namespace ptlaunch::coordinator {

class Watch {
 public:
  explicit Watch(int member_count);

  void AddMember(const v1::AgentState& state);
  void TakeReport(const v1::AgentState& state);
  // The most pressing reason for a survey.
  Concern Due(const Blame& blame) const;
  // Whether the ranks have had ample time to arrive, as far as is known without the survey's
  // answers.
  bool HadTime(Concern concern, const Blame& blame) const;
  Blame::Change Conclude(absl::Duration now, Concern concern, Findings findings,
                         const v1::Settings& settings, Blame& blame);

  // Whether the workers must be left alone for now, although the generation has failed.
  bool holds() const { return holds_; }
  const std::string& notice() const { return notice_; }
  // Brings holds() up to date. Returns whether the members must be told of a change in the above.
  bool TakeNews(absl::Duration now, const Blame& blame);

 private:
  struct Member {
    v1::AgentState::Activity activity = v1::AgentState::ACTIVE;
    bool ended = false;
    std::optional<v1::AgentState::Stall> stall;
    int logged_timeouts = 0;
    bool dump_signalled = false;
  };

  void Count(const Member& member, int weight);
  bool LooksHung() const;
  bool HasStalled() const { return stalled_ > 0 && stalled_ + ended_ == member_count_; }
  // That of the member that made progress last. `had_pace` is set if any member had one.
  v1::AgentState::Stall StallOfJob() const;
  std::optional<v1::Cause> ConcludeHang(Findings findings, const v1::Settings& settings);
  void ConcludeStall(const Findings& findings, std::string_view consequence);
  std::optional<v1::Cause> ConcludeAlarm(absl::Duration now, Concern alarm, Findings findings);
  void SetNotice(std::string text);

  int member_count_;
  absl::flat_hash_map<AgentId, Member> members_;
  // How many members are in each state.
  std::array<int, v1::AgentState::Activity_ARRAYSIZE> activities_{};
  int stalled_ = 0;
  int ended_ = 0;
  int able_to_hold_ = 0;

  bool shows_work_ = false;
  bool any_logged_timeout_ = false;
  // The most pressing alarm that has not been looked into.
  Concern alarm_ = Concern::kNone;
  // A stall is looked into once. An excused stall is no hang, even under --hang-timeout auto.
  enum class StallState : uint8_t { kUnexamined, kExamined, kExcused };
  StallState stall_ = StallState::kUnexamined;
  bool victim_is_explained_ = false;
  bool told_of_bad_loss_ = false;
  absl::Duration next_alarm_notice_ = -absl::InfiniteDuration();
  absl::Duration dumps_end_ = -absl::InfiniteDuration();
  bool holds_ = false;
  std::string notice_;
  bool notice_is_new_ = false;
};

}  // namespace ptlaunch::coordinator

#endif  // PTLAUNCH_LAUNCHER_COORDINATOR_WATCH_H_
