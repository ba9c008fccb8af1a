#include "launcher/remote/fan_out.h"

#include <fcntl.h>
#include <sys/signalfd.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <optional>
#include <utility>

#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "absl/strings/strip.h"
#include "launcher/remote/line_merger.h"
#include "launcher/remote/start.h"
#include "lib/job/cause.h"
#include "lib/os/signals.h"
#include "lib/os/spawn.h"

namespace ptlaunch::remote {
namespace {

constexpr absl::Duration kPulse = absl::Milliseconds(500);
// After the job's end, for the other nodes' last output, and then for their clean-up.
constexpr absl::Duration kLinger = absl::Seconds(5);
constexpr absl::Duration kCleanUp = absl::Seconds(5);
// Longer than ssh may take to connect, so that a host that is down is not called slow first.
constexpr absl::Duration kSlowLogin = absl::Seconds(10);

Fd BlockSignals(const Job& job) {
  std::vector<int> handled = job.stop_signals;
  handled.insert(handled.end(), job.forwarded_signals.begin(), job.forwarded_signals.end());
  handled.push_back(SIGCHLD);
  const sigset_t set = SignalSet(handled);
  sigprocmask(SIG_BLOCK, &set, nullptr);
  signal(SIGCHLD, SIG_DFL);
  signal(SIGPIPE, SIG_IGN);
  return Fd(signalfd(-1, &set, SFD_CLOEXEC | SFD_NONBLOCK));
}

class Supervisor {
 public:
  Supervisor(const Job& job, std::vector<Launch> launches, int width)
      : job_(job),
        width_(width),
        signals_(BlockSignals(job)),
        open_files_(RaiseOpenFileLimit()),
        merger_(launches.front().start.marker()),
        signal_watch_(loop_, signals_.get(), [this] { ReadSignals(); }),
        pulse_(loop_,
               [this] {
                 SendToAll(0);
                 WatchLogins();
                 pulse_.Start(kPulse);
               }),
        hang_up_(loop_, [this] { HangUp(); }),
        give_up_(loop_, [this] { GiveUp(); }) {
    for (Launch& launch : launches) links_.push_back({std::move(launch)});
  }

  int Run() {
    StartMore();
    pulse_.Start(kPulse);
    loop_.Run();
    return exit_code_.value_or(kExitLauncherFailed);
  }

 private:
  struct Input {
    Fd pipe;
    std::string unsent;
  };

  struct Link {
    Launch launch;
    pid_t pid = 0;
    std::vector<Input> inputs;
    bool started = false;
    // Counted in pulses, so time in which this process was suspended is not held against the host.
    absl::Duration waited;
  };

  void StartMore() {
    while (!exit_code_ && launched_ < links_.size() && connecting_ < width_) {
      Link& link = links_[launched_++];
      if (const absl::Status status = Start(link); !status.ok())
        Fail(kExitLauncherFailed,
             absl::StrCat("cannot reach ", link.launch.name, ": ", status.message()));
    }
    if (running_ == 0) merger_.Drain([this] { loop_.Stop(); });
  }

  absl::Status Start(Link& link) {
    std::array<absl::StatusOr<Pipe>, 3> pipes = {MakePipe(), MakePipe(), MakePipe()};
    for (const auto& pipe : pipes) {
      if (!pipe.ok()) return pipe.status();
    }
    auto& [in, out, err] = pipes;
    fcntl(in->read.get(), F_SETFL, 0);

    SpawnOptions options{
        .path = link.launch.path,
        .arguments = link.launch.arguments,
        .stdio = {in->read.get(), out->write.get(), err->write.get()},
        .open_files = open_files_,
        // Killed, ssh and srun could not tell the far end. The end of their input does.
        .dies_with_parent = false};
    for (const auto& [name, value] : job_.environment)
      if (!link.launch.hidden_variables.contains(name))
        options.environment.push_back(absl::StrCat(name, "=", value));
    const auto child = Spawn(options);
    if (!child.ok()) return child.status();
    link.pid = child->pid;
    AddInput(link, std::move(in->write));
    for (Pipe& pipe : link.launch.more_inputs) AddInput(link, std::move(pipe.write));
    ++connecting_;
    ++running_;
    const auto on_marker = [this, &link](std::string word) {
      loop_.Post([this, &link, word = std::move(word)] { OnMarker(link, word); });
    };
    merger_.Add(std::move(out->read), STDOUT_FILENO, on_marker);
    merger_.Add(std::move(err->read), STDERR_FILENO, on_marker);
    return absl::OkStatus();
  }

  static void AddInput(Link& link, Fd pipe) {
    fcntl(pipe.get(), F_SETFL, O_NONBLOCK);
    Flush(link.inputs.emplace_back(std::move(pipe), Encode(link.launch.start)));
  }

  static void Flush(Input& input) {
    const ssize_t size = write(input.pipe.get(), input.unsent.data(), input.unsent.size());
    if (size > 0) input.unsent.erase(0, size);
  }

  void SendToAll(int signal) {
    for (Link& link : links_) {
      for (Input& input : link.inputs) {
        if (signal != 0 || input.unsent.empty()) input.unsent += static_cast<char>(signal);
        Flush(input);
      }
    }
  }

  static bool IsConnecting(const Link& link) { return link.pid != 0 && !link.started; }

  // A slow login on a host that does not hold the coordinator.
  static bool IsStraggler(const Link& link) {
    return IsConnecting(link) && link.waited >= kSlowLogin && !link.launch.start.is_host();
  }

  // Whether the job may be running, or may fail by itself, while this login hangs.
  bool CanDoWithout(const Link& link) const {
    return IsStraggler(link) && std::ranges::any_of(links_, [](const Link& other) {
             return other.started && other.pid != 0;
           });
  }

  bool IsStarting() const {
    return std::ranges::any_of(
        links_, [this](const Link& link) { return IsConnecting(link) && !CanDoWithout(link); });
  }

  // ssh has no limit for a shell that hangs in its start-up files or on its home folder.
  void WatchLogins() {
    if (exit_code_ || connecting_ == 0) return;
    constexpr std::string_view kAdvice = "; is its shell stuck, as in ~/.bashrc?";
    const absl::Duration limit = std::max(job_.timeouts.login, kSlowLogin);
    std::vector<std::string_view> slow;
    for (Link& link : links_) {
      if (!link.launch.is_login || !IsConnecting(link)) continue;
      link.waited += kPulse;
      if (link.waited >= limit && !CanDoWithout(link)) {
        Fail(kExitRendezvousTimedOut,
             absl::StrCat("job failed: gave up after ", InSeconds(limit),
                          " waiting for the login on ", link.launch.name, kAdvice));
        return;
      }
      if (link.waited == kSlowLogin) slow.push_back(link.launch.name);
    }
    if (slow.empty()) return;
    merger_.Say(Printable(absl::StrCat("waiting for the login on ", absl::StrJoin(slow, ", "), " (",
                                       InSeconds(kSlowLogin), " so far)", kAdvice)));
  }

  void OnMarker(Link& link, std::string_view word) {
    if (int code = 0;
        absl::ConsumePrefix(&word, kExit) && absl::SimpleAtoi(word, &code) && !exit_code_) {
      exit_code_ = code;
      // A node that failed its checks never joined, so nothing else will end the others.
      hang_up_.Start(link.started && !IsStarting() ? kLinger : absl::ZeroDuration());
    }
    if (!std::exchange(link.started, true)) --connecting_;
    if (link.pid != 0) StartMore();
  }

  void ReadSignals() {
    for (signalfd_siginfo info{}; read(signals_.get(), &info, sizeof(info)) == sizeof(info);) {
      const auto signal = static_cast<int>(info.ssi_signo);
      if (signal == SIGCHLD) continue;
      SendToAll(signal);
      if (!std::ranges::contains(job_.stop_signals, signal)) continue;
      stop_signal_ = signal;
      if (IsStarting())
        Fail(kExitSignalBase + signal,
             absl::StrCat("stopped: got ", SignalName(signal), " while the nodes were starting"));
      if (!exit_code_) hang_up_.Start(job_.timeouts.grace + (2 * kLinger));
    }
    int status = 0;
    for (pid_t pid = 0; (pid = waitpid(-1, &status, WNOHANG)) > 0;) {
      const auto link = std::ranges::find(links_, pid, &Link::pid);
      if (link == links_.end()) continue;
      link->pid = 0;
      link->inputs.clear();
      const int code = WIFEXITED(status) ? WEXITSTATUS(status) : kExitSignalBase + WTERMSIG(status);
      // Its last markers may still be in the pipe.
      merger_.Drain(
          [this, link, code] { loop_.Post([this, link, code] { OnExit(*link, code); }); });
    }
  }

  void OnExit(Link& link, int code) {
    constexpr int kSshFailed = 255;
    const std::string& name = link.launch.name;
    --running_;
    const bool decides =
        link.launch.start.is_host() || running_ == std::ranges::count_if(links_, IsStraggler);
    if (!link.started) {
      Fail(code == kSshFailed || code == 0 ? kExitNodeLost : code,
           absl::StrCat(
               "job failed: cannot start ptlaunch on ", name, ": ", link.launch.arguments[0],
               " exited with code ", code,
               code == kExitNotFound ? "; it must be installed at the same path there" : ""));
    } else if (decides && stop_signal_) {
      Fail(kExitSignalBase + *stop_signal_,
           absl::StrCat("stopped: got ", SignalName(*stop_signal_)));
    } else if (decides && job_.rendezvous.standalone_coordinator && code != kSshFailed) {
      if (!exit_code_) exit_code_ = code;
      HangUp();
    } else if (decides) {
      Fail(kExitNodeLost, absl::StrCat("job failed: lost ", name, " before the job had ended"));
    } else if (code == kSshFailed && !exit_code_) {
      merger_.Say(absl::StrCat("lost the connection to ", name));
    }
    StartMore();
  }

  void Fail(int code, const std::string& message) {
    if (exit_code_) return;
    exit_code_ = code;
    merger_.Say(Printable(message));
    HangUp();
  }

  void HangUp() {
    for (Link& link : links_) {
      link.inputs.clear();
      if (link.pid != 0 && !link.started) kill(link.pid, SIGTERM);
    }
    give_up_.Start(kCleanUp);
  }

  void GiveUp() {
    const auto kill_all = [this] {
      for (const Link& link : links_) {
        if (link.pid != 0) kill(link.pid, SIGKILL);
      }
    };
    // A slow reader may be all that holds a link up. It gets its output, unless the user said stop.
    if (!stop_signal_) return merger_.Drain([this, kill_all] { loop_.Post(kill_all); });
    kill_all();
    if (!exit_code_) exit_code_ = kExitSignalBase + *stop_signal_;
    loop_.Stop();
  }

  const Job& job_;
  int width_;
  Fd signals_;
  rlimit open_files_;
  EventLoop loop_;
  LineMerger merger_;
  std::vector<Link> links_;
  size_t launched_ = 0;
  int connecting_ = 0;
  int running_ = 0;
  std::optional<int> exit_code_;
  std::optional<int> stop_signal_;

  ReadWatch signal_watch_;
  Timer pulse_;
  Timer hang_up_;
  Timer give_up_;
};

}  // namespace

void FanOut(const Job& job, std::vector<Launch> launches, int width) {
  Supervisor supervisor(job, std::move(launches), width);
  _exit(supervisor.Run());
}

}  // namespace ptlaunch::remote
