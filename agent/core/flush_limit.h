#ifndef PTLAUNCH_AGENT_CORE_FLUSH_LIMIT_H_
#define PTLAUNCH_AGENT_CORE_FLUSH_LIMIT_H_

#include <cstdint>
#include <optional>

#include "absl/time/time.h"
#include "proto/messages.pb.h"

namespace ptlaunch::agent {

// Decides how long a launcher that has finished waits for the reader of its last output.
//
//   after a success        for ever, as a plain process would
//   after a failure        while the reader keeps reading, with pauses of up to `patience`;
//                          in an interactive launch for ever, since the reader may be a pager
//   after a user's stop    for `patience` in all
class FlushLimit {
 public:
  enum class Outcome : uint8_t { kSuccess, kFailure, kStop };
  // `cause` is unset after a success.
  static Outcome OutcomeOf(const std::optional<v1::Cause>& cause);

  FlushLimit(absl::Duration patience, bool is_interactive)
      : patience_(patience), is_interactive_(is_interactive) {}

  void Begin(absl::Duration now, Outcome outcome);
  // The flush may take at most `longest`, counted from now or from its beginning, whichever is
  // later.
  void Shorten(absl::Duration now, absl::Duration longest);
  bool has_begun() const { return began_; }

  // `bytes_taken` is how much the reader has taken in all. It is unset while the agent is still
  // writing its files, because a slow disk is no pause of the reader.
  bool IsOver(absl::Duration now, std::optional<int64_t> bytes_taken);

 private:
  absl::Duration patience_;
  bool is_interactive_;
  bool began_ = false;
  absl::Duration longest_ = absl::InfiniteDuration();
  absl::Duration deadline_ = absl::InfiniteDuration();
  absl::Duration longest_pause_ = absl::InfiniteDuration();
  absl::Duration last_read_;
  std::optional<int64_t> bytes_taken_;
};

}  // namespace ptlaunch::agent

#endif  // PTLAUNCH_AGENT_CORE_FLUSH_LIMIT_H_
