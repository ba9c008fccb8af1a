#include "launcher/remote/fan_out_core.h"

#include <algorithm>
#include <csignal>
#include <utility>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "lib/failure/cause.h"
#include "lib/os/signals.h"
#include "lib/text/text.h"

namespace ptlaunch::remote {
namespace {

// After the job's end, the other nodes get this long for their last output, and then for clean-up.
constexpr absl::Duration kLinger = absl::Seconds(5);
constexpr absl::Duration kCleanUp = absl::Seconds(5);
// What a reader gets after a signal, or on top of the grace period.
constexpr absl::Duration kLastWait = absl::Seconds(1);
// Longer than ssh may take to connect, so that a machine that is down is not called slow first.
constexpr absl::Duration kSlowLogin = absl::Seconds(10);
// The exit code with which ssh reports a failure of its own.
constexpr int kSshFailed = 255;

}  // namespace

bool FanOutCore::Link::straggling() const {
  return connecting() && waited >= kSlowLogin && !config.hosts_coordinator;
}

FanOutCore::FanOutCore(FanOutConfig config)
    : config_(std::move(config)), flush_limit_(config_.grace + kLastWait, config_.is_interactive) {
  for (LinkConfig& link : std::exchange(config_.links, {})) links_.push_back({std::move(link)});
}

std::vector<Effect> FanOutCore::Handle(const Event& event) {
  std::visit([this](const auto& alternative) { On(alternative); }, event);
  return std::exchange(effects_, {});
}

void FanOutCore::On(const Pulse&) {
  now_ += kPulseInterval;
  effects_.emplace_back(SignalNodes{0});
  if (!exit_code_) WatchLogins();
  ConcludeIfNoNodeIsLeft();
}

void FanOutCore::On(const Signalled& signalled) {
  const int signal = signalled.signal;
  effects_.emplace_back(SignalNodes{signal});
  if (!std::ranges::contains(config_.stop_signals, signal)) return;
  stop_signal_ = signal;
  if (IsStarting())
    Fail(kExitSignalBase + signal,
         absl::StrCat("stopped: got ", SignalName(signal), " while the nodes were starting"));
  flush_limit_.Shorten(now_, exit_code_ ? kLastWait : config_.grace + kLastWait);
  if (exit_code_) {
    effects_.emplace_back(GiveUpAfter{kCleanUp});
  } else {
    effects_.emplace_back(HangUpAfter{config_.grace + (2 * kLinger)});
  }
}

void FanOutCore::On(const SpawnFailed& failed) {
  Link& link = links_[failed.link];
  link.process = Process::kEnded;
  const std::string reason = absl::StrCat("cannot reach ", link.config.name, ": ", failed.error);
  if (!Drop(link, reason)) Fail(kExitLauncherFailed, reason);
  StartMore();
}

void FanOutCore::On(const Greeted& greeted) {
  links_[greeted.link].greeted = true;
  SendJobs();
}

void FanOutCore::On(const NodeStarted& started) {
  Link& link = links_[started.link];
  link.answered = true;
  if (link.process == Process::kAlive) StartMore();
}

void FanOutCore::On(const NodeReportedCode& reported) {
  Link& link = links_[reported.link];
  const bool dropped =
      !link.answered && Drop(link, absl::StrCat(link.config.name, " failed its checks"));
  if (!dropped && !exit_code_) {
    exit_code_ = reported.code;
    // A node that failed its checks never joined the job, so no coordinator will end the others.
    const bool others_end = link.answered && !IsStarting();
    effects_.emplace_back(HangUpAfter{others_end ? kLinger : absl::ZeroDuration()});
  }
  On(NodeStarted{reported.link});
}

void FanOutCore::On(const LinkEnded& ended) {
  Link& link = links_[ended.link];
  const int code = ended.code;
  link.process = Process::kEnded;
  if (!link.answered) {
    const std::string exited =
        absl::StrCat(link.config.program, " exited with code ", code,
                     code == kExitNotFound ? "; it must be installed at the same path there" : "");
    const std::string reason = absl::StrCat("cannot start ptlaunch on ", link.config.name, ": ",
                                            ended.start_error.empty() ? exited : ended.start_error);
    if (!Drop(link, reason))
      Fail(code == kSshFailed || code == 0 ? kExitNodeLost : code, "job failed: " + reason);
  } else if (link.config.hosts_coordinator && !MayFailOver()) {
    Conclude(ended);
  } else if (!link.dropped) {
    if (std::exchange(link.config.hosts_coordinator, false)) first_host_ = ended.link;
    last_ended_ = ended;
    if (code == kSshFailed && !exit_code_ && !OnlyStragglersRun())
      effects_.emplace_back(Announce{absl::StrCat("lost the connection to ", link.config.name)});
  }
  StartMore();
}

// While the job runs, the reader sets the pace. Once the job has ended, the launcher reads ahead,
// because the job's exit code lies behind the output, and that code decides how long to wait.
void FanOutCore::On(const ReaderIsBehind& behind) {
  bool all_have_ended = true;
  bool coordinator_has_ended = false;
  for (int i = 0; i < std::ssize(links_); ++i) {
    const Link& link = links_[i];
    const bool has_ended =
        link.process > Process::kAlive || (link.answered && behind.deaf_logins.contains(i));
    all_have_ended &= has_ended;
    coordinator_has_ended |= has_ended && link.config.hosts_coordinator;
  }
  effects_.emplace_back(OvertakeReader{all_have_ended || coordinator_has_ended});
  if (!exit_code_ || std::ranges::any_of(links_, &Link::running)) return;
  if (!flush_limit_.has_begun()) flush_limit_.Begin(now_, OutcomeOf(*exit_code_));
  if (flush_limit_.IsOver(now_, behind.bytes_taken)) effects_.emplace_back(Exit{*exit_code_});
}

// The nodes report only a code. `ptlaunch stop` gives the code of SIGTERM.
agent::FlushLimit::Outcome FanOutCore::OutcomeOf(int exit_code) const {
  using enum agent::FlushLimit::Outcome;
  if (exit_code == 0) return kSuccess;
  const int signal = exit_code - kExitSignalBase;
  return signal == SIGTERM || std::ranges::contains(config_.stop_signals, signal) ? kStop
                                                                                  : kFailure;
}

void FanOutCore::On(const GiveUpDue&) {
  // A slow reader may be all that holds a link up. It gets its output, unless the user said stop.
  effects_.emplace_back(KillLinks{.after_output = !stop_signal_});
  if (stop_signal_)
    effects_.emplace_back(Exit{exit_code_.value_or(kExitSignalBase + *stop_signal_)});
}

void FanOutCore::StartMore() {
  auto connecting = std::ranges::count_if(
      links_, [](const Link& link) { return link.running() && !link.answered; });
  for (; !exit_code_ && launched_ < std::ssize(links_) && connecting < config_.width;
       ++connecting) {
    links_[launched_].process = Process::kAlive;
    effects_.emplace_back(StartLink{launched_++});
  }
  SendJobs();
  ConcludeIfNoNodeIsLeft();
  if (std::ranges::none_of(links_, &Link::running))
    effects_.emplace_back(Exit{exit_code_.value_or(kExitLauncherFailed), /*after_output=*/true});
}

void FanOutCore::SendJobs() {
  if (exit_code_ || (config_.awaits_first_greeting && !links_.front().greeted)) return;
  for (int i = 0; i < launched_; ++i) {
    Link& link = links_[i];
    if (link.process == Process::kAlive && (link.greeted || !link.config.is_login) &&
        !std::exchange(link.has_job, true))
      effects_.emplace_back(SendJob{i});
  }
}

// The link's node could not start. If the job has enough other nodes, warns and returns true.
bool FanOutCore::Drop(Link& link, const std::string& reason) {
  const auto others = std::ranges::count(links_, false, &Link::dropped) - 1;
  if (exit_code_ || link.config.hosts_coordinator || others < config_.min_nodes) return false;
  link.dropped = true;
  effects_.emplace_back(Announce{
      Printable(absl::StrCat("warning: ", reason, "; the job goes on without that node"))});
  return true;
}

// ssh has no time limit for a shell that hangs in its start-up files or on its home folder.
void FanOutCore::WatchLogins() {
  constexpr std::string_view kAdvice = "; does its ~/.bashrc hang, or start another shell?";
  const absl::Duration limit = std::max(config_.login_timeout, kSlowLogin);
  std::vector<std::string_view> slow;
  for (Link& link : links_) {
    if (!link.config.is_login || !link.connecting()) continue;
    if (link.greeted && !link.has_job) continue;  // It waits for the first link's greeting.
    link.waited += kPulseInterval;
    if (link.waited >= limit && !CanRunWhileItHangs(link)) {
      return Fail(kExitRendezvousTimedOut,
                  absl::StrCat("job failed: gave up after ", InSeconds(limit),
                               " waiting for the login on ", link.config.name, kAdvice));
    }
    if (link.waited == kSlowLogin) slow.push_back(link.config.name);
  }
  if (slow.empty()) return;
  effects_.emplace_back(
      Announce{Printable(absl::StrCat("waiting for the login on ", absl::StrJoin(slow, ", "), " (",
                                      InSeconds(kSlowLogin), " so far)", kAdvice))});
}

// While another node is up, the job either runs without this link, or times out by itself.
bool FanOutCore::CanRunWhileItHangs(const Link& link) const {
  return link.straggling() && std::ranges::any_of(links_, [](const Link& other) {
           return other.answered && !other.dropped && other.process == Process::kAlive;
         });
}

// A hosting node that knows that no successor can take over reports the job's code before it ends.
bool FanOutCore::MayFailOver() const {
  return !exit_code_ && !stop_signal_ && std::ranges::count_if(links_, [](const Link& link) {
                                           return link.running() && link.answered && !link.dropped;
                                         }) >= config_.min_nodes;
}

bool FanOutCore::IsStarting() const {
  return std::ranges::any_of(
      links_, [this](const Link& link) { return link.connecting() && !CanRunWhileItHangs(link); });
}

bool FanOutCore::OnlyStragglersRun() const {
  return std::ranges::all_of(links_,
                             [](const Link& link) { return !link.running() || link.straggling(); });
}

// A node of a daemon's job does not report the job's exit code, because a node may also leave a job
// that goes on. The last node to end has that code, however long a spare's login takes to fail.
void FanOutCore::ConcludeIfNoNodeIsLeft() {
  if (last_ended_ && OnlyStragglersRun()) Conclude(*std::exchange(last_ended_, std::nullopt));
}

// The job cannot go on without the link that ended `last`.
void FanOutCore::Conclude(const LinkEnded& last) {
  if (stop_signal_) {
    Fail(kExitSignalBase + *stop_signal_, absl::StrCat("stopped: got ", SignalName(*stop_signal_)));
  } else if (config_.uses_daemon && last.code != kSshFailed) {
    if (!exit_code_) exit_code_ = last.code;
    HangUp();
  } else {
    Fail(kExitNodeLost,
         absl::StrCat("job failed: lost ", links_[first_host_.value_or(last.link)].config.name,
                      " before the job had ended"));
  }
}

void FanOutCore::Fail(int code, const std::string& message) {
  if (exit_code_) return;
  exit_code_ = code;
  effects_.emplace_back(Announce{Printable(message), /*is_failure=*/true});
  HangUp();
}

void FanOutCore::HangUp() {
  effects_.emplace_back(CloseInputs{});
  for (int i = 0; i < std::ssize(links_); ++i) {
    if (links_[i].connecting()) effects_.emplace_back(TerminateLink{i});
  }
  effects_.emplace_back(GiveUpAfter{kCleanUp});
}

}  // namespace ptlaunch::remote
