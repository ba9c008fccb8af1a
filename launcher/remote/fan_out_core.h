// The decisions of a launcher that starts a job's nodes through ssh or srun. A "link" is one ssh or
// srun process. The core does no I/O and reads no clock.
#ifndef PTLAUNCH_LAUNCHER_REMOTE_FAN_OUT_CORE_H_
#define PTLAUNCH_LAUNCHER_REMOTE_FAN_OUT_CORE_H_

#include <cstdint>
#include <optional>
#include <set>
#include <string>
#include <variant>
#include <vector>

#include "absl/time/time.h"
#include "agent/core/flush_limit.h"

namespace ptlaunch::remote {

inline constexpr absl::Duration kPulseInterval = absl::Milliseconds(500);

struct LinkConfig {
  std::string name;     // For messages.
  std::string program;  // For messages.
  bool hosts_coordinator = false;
  // A login should be quick, while srun may queue for as long as it takes. A login gets the job
  // only once it has greeted.
  bool is_login = false;
};

struct FanOutConfig {
  std::vector<LinkConfig> links;
  // How many links may be connecting at a time.
  int width = 1;
  // The fewest nodes that the job runs on.
  int min_nodes = 1;
  bool uses_daemon = false;
  std::vector<int> stop_signals;
  absl::Duration grace;
  absl::Duration login_timeout;
  // The job is not complete until the first link's greeting has given the endpoint's address.
  bool awaits_first_greeting = false;
  // Standard input is a terminal.
  bool is_interactive = false;
};

// Events. A link is named by its index in FanOutConfig::links.
struct Begin {};
// Sent every kPulseInterval.
struct Pulse {};
struct Signalled {
  int signal = 0;
};
struct SpawnFailed {
  int link = 0;
  std::string error;
};
// The far end of a login has shown that it is ptlaunch.
struct Greeted {
  int link = 0;
};
// A node has passed its checks.
struct NodeStarted {
  int link = 0;
};
// A node has failed its checks, or knows the job's exit code.
struct NodeReportedCode {
  int link = 0;
  int code = 0;
};
// The link's process has exited. The last reports of its nodes may still be in its pipes.
struct LinkReaped {
  int link = 0;
};
// Follows LinkReaped once the pipes have been read.
struct LinkEnded {
  int link = 0;
  int code = 0;
  // If ssh or srun itself could not be run, the reason.
  std::string start_error;
};
// Sent after each pulse at which some output waits for the reader.
struct ReaderIsBehind {
  // How much the reader has taken since the start.
  int64_t bytes_taken = 0;
  // The logins that take no more input. That is how a node shows that it has ended, because its
  // last reports are stuck behind the output. srun also takes no input while its output is stuck.
  std::set<int> deaf_logins;
};
struct HangUpDue {};
struct GiveUpDue {};
using Event =
    std::variant<Begin, Pulse, Signalled, SpawnFailed, Greeted, NodeStarted, NodeReportedCode,
                 LinkReaped, LinkEnded, ReaderIsBehind, HangUpDue, GiveUpDue>;

// Effects.
struct StartLink {
  int link = 0;
};
// The job holds the token.
struct SendJob {
  int link = 0;
};
struct Announce {
  std::string text;
  // The text says why the job has ended, and so gets the time.
  bool is_failure = false;
};
// Signal 0 only shows the nodes that the launcher is alive.
struct SignalNodes {
  int signal = 0;
};
// These two ask for one HangUpDue or GiveUpDue, in place of any that was asked for before.
struct HangUpAfter {
  absl::Duration delay;
};
struct GiveUpAfter {
  absl::Duration delay;
};
// Closes every link's input, at which the nodes kill their workers.
struct CloseInputs {};
struct TerminateLink {
  int link = 0;
};
struct KillLinks {
  bool after_output = false;
};
// Whether to read the links on without waiting for the reader; see ConsoleWriter::SetStopping().
struct OvertakeReader {
  bool on = false;
};
struct Exit {
  int code = 0;
  bool after_output = false;
};
using Effect = std::variant<StartLink, SendJob, Announce, SignalNodes, HangUpAfter, GiveUpAfter,
                            CloseInputs, TerminateLink, KillLinks, OvertakeReader, Exit>;

class FanOutCore {
 public:
  explicit FanOutCore(FanOutConfig config);

  std::vector<Effect> Handle(const Event& event);

 private:
  enum class Process : uint8_t { kQueued, kAlive, kReaped, kEnded };
  struct Link {
    LinkConfig config;
    Process process = Process::kQueued;
    bool greeted = false;
    bool has_job = false;
    bool answered = false;
    // The link's node could not start, and the job goes on without the node.
    bool dropped = false;
    // Counted in pulses, so time in which the launcher was suspended is not held against a login.
    absl::Duration waited;

    bool running() const { return process == Process::kAlive || process == Process::kReaped; }
    bool connecting() const { return process == Process::kAlive && !answered; }
    // A slow login on a machine that does not host the coordinator.
    bool straggling() const;
  };

  void On(const Begin&) { StartMore(); }
  void On(const Pulse&);
  void On(const Signalled& signalled);
  void On(const SpawnFailed& failed);
  void On(const Greeted& greeted);
  void On(const NodeStarted& started);
  void On(const NodeReportedCode& reported);
  void On(const LinkReaped& reaped) { links_[reaped.link].process = Process::kReaped; }
  void On(const LinkEnded& ended);
  void On(const ReaderIsBehind& behind);
  void On(const HangUpDue&) { HangUp(); }
  void On(const GiveUpDue&);

  void StartMore();
  void SendJobs();
  bool Drop(Link& link, const std::string& reason);
  void WatchLogins();
  bool CanRunWhileItHangs(const Link& link) const;
  bool MayFailOver() const;
  bool IsStarting() const;
  bool OnlyStragglersRun() const;
  void ConcludeIfNoNodeIsLeft();
  void Conclude(const LinkEnded& last);
  void Fail(int code, const std::string& message);
  void HangUp();
  agent::FlushLimit::Outcome OutcomeOf(int exit_code) const;

  FanOutConfig config_;
  std::vector<Link> links_;
  agent::FlushLimit flush_limit_;
  // Counted in pulses.
  absl::Duration now_;
  int launched_ = 0;
  // Of the links whose nodes had started, the last to end.
  std::optional<LinkEnded> last_ended_;
  // Set once the link of the first hosting node has ended, and the job may go on without it.
  std::optional<int> first_host_;
  std::optional<int> exit_code_;
  std::optional<int> stop_signal_;
  std::vector<Effect> effects_;
};

}  // namespace ptlaunch::remote

#endif  // PTLAUNCH_LAUNCHER_REMOTE_FAN_OUT_CORE_H_
