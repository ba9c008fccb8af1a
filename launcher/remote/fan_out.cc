#include "launcher/remote/fan_out.h"

#include <fcntl.h>
#include <sys/ioctl.h>
#include <sys/signalfd.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <system_error>
#include <utility>

#include "absl/functional/overload.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/strip.h"
#include "absl/time/clock.h"
#include "launcher/remote/fan_out_core.h"
#include "launcher/remote/line_merger.h"
#include "launcher/remote/start.h"
#include "lib/failure/cause.h"
#include "lib/failure/report.h"
#include "lib/os/signals.h"
#include "lib/os/spawn.h"

namespace ptlaunch::remote {
namespace {

Fd BlockSignals(const Job& job) {
  std::vector<int> handled = job.stop_signals;
  handled.insert(handled.end(), job.forwarded_signals.begin(), job.forwarded_signals.end());
  handled.push_back(SIGCHLD);
  const sigset_t set = SignalSet(handled);
  sigprocmask(SIG_BLOCK, &set, nullptr);
  signal(SIGCHLD, SIG_DFL);
  signal(SIGPIPE, SIG_IGN);
  Fd signals(signalfd(-1, &set, SFD_CLOEXEC | SFD_NONBLOCK));
  if (!signals) throw std::system_error(errno, std::generic_category());
  return signals;
}

FanOutConfig ConfigFor(const Job& job, const std::vector<Launch>& launches, int width) {
  FanOutConfig config{.width = width,
                      .min_nodes = job.rendezvous.min_nodes,
                      .uses_daemon = job.rendezvous.uses_daemon,
                      .stop_signals = job.stop_signals,
                      .grace = job.timeouts.grace,
                      .login_timeout = job.timeouts.login,
                      .awaits_first_greeting = launches.front().endpoint_port.has_value(),
                      .is_interactive = isatty(STDIN_FILENO) == 1};
  for (const Launch& launch : launches) {
    config.links.push_back(
        {launch.name, launch.arguments[0], launch.start.is_host(), launch.is_login});
  }
  return config;
}

// Connects a FanOutCore to processes, pipes, signals and the clock.
class Supervisor {
 public:
  Supervisor(const Job& job, std::vector<Launch> launches, int width)
      : job_(job),
        core_(ConfigFor(job, launches, width)),
        signals_(BlockSignals(job)),
        open_files_(RaiseOpenFileLimit()),
        merger_(launches.front().start.marker()),
        signal_watch_(loop_, signals_.get(), [this] { ReadSignals(); }),
        pulse_(loop_,
               [this] {
                 Handle(Pulse{});
                 WatchReader();
                 pulse_.Start(kPulseInterval);
               }),
        hang_up_(loop_, [this] { Handle(HangUpDue{}); }),
        give_up_(loop_, [this] { Handle(GiveUpDue{}); }) {
    for (Launch& launch : launches) links_.push_back({std::move(launch)});
  }

  int Run() {
    Handle(Begin{});
    pulse_.Start(kPulseInterval);
    loop_.Run();
    return exit_code_;
  }

 private:
  struct Input {
    Fd pipe;
    std::string unsent;
  };

  struct Link {
    Launch launch;
    Child child;
    // The pipes move from `silent` to `inputs` when the job is sent.
    std::vector<Fd> silent;
    std::vector<Input> inputs;

    void CloseInputs() {
      silent.clear();
      inputs.clear();
    }
  };

  // May be called from the merger's thread.
  void Post(Event event) {
    loop_.Post([this, event = std::move(event)] { Handle(event); });
  }

  void Handle(const Event& event) {
    // A link whose node has started can have no start error, so its pipe for one is not needed.
    if (const auto* started = std::get_if<NodeStarted>(&event))
      links_[started->link].child.errors.Reset();
    const auto carry_out = absl::Overload{
        [this](StartLink& start) {
          if (const absl::Status status = Start(start.link); !status.ok())
            Post(SpawnFailed{start.link, std::string(status.message())});
        },
        [this](SendJob& send) { Send(links_[send.link]); },
        [this](Announce& announce) {
          if (announce.is_failure) announce.text += When(absl::ToUnixMillis(absl::Now()));
          merger_.Say(std::move(announce.text));
        },
        [this](SignalNodes& send) { SendToAll(send.signal); },
        [this](HangUpAfter& timer) { hang_up_.Start(timer.delay); },
        [this](GiveUpAfter& timer) { give_up_.Start(timer.delay); },
        [this](CloseInputs&) {
          for (Link& link : links_) link.CloseInputs();
        },
        [this](TerminateLink& terminate) { Signal(links_[terminate.link], SIGTERM); },
        [this](KillLinks& kill) {
          Do(kill.after_output, [this] {
            for (const Link& link : links_) Signal(link, SIGKILL);
          });
        },
        [this](OvertakeReader& overtake) { merger_.SetStopping(overtake.on); },
        [this](Exit& exit) {
          exit_code_ = exit.code;
          exit.after_output ? merger_.Flush([this] { loop_.Stop(); }) : loop_.Stop();
        },
    };
    for (Effect& effect : core_.Handle(event)) std::visit(carry_out, effect);
  }

  // With `after_output`, the task waits until all that the pipes hold by now has been copied.
  void Do(bool after_output, Task task) {
    if (!after_output) return task();
    merger_.Drain([this, task = std::move(task)]() mutable { loop_.Post(std::move(task)); });
  }

  void WatchReader() {
    const agent::ConsoleWriter::Pulse reader = merger_.PulseOfReader();
    if (!reader.has_unwritten) return;
    ReaderIsBehind behind{.bytes_taken = reader.bytes_taken};
    for (int i = 0; i < std::ssize(links_); ++i) {
      if (links_[i].launch.is_login && std::ranges::any_of(links_[i].inputs, IsUnread))
        behind.deaf_logins.insert(i);
    }
    Handle(behind);
  }

  // Each pulse writes one byte.
  static bool IsUnread(const Input& input) {
    constexpr int kPulses = 4;
    int bytes = 0;
    return ioctl(input.pipe.get(), FIONREAD, &bytes) == 0 && bytes >= kPulses;
  }

  static void Signal(const Link& link, int signal) {
    if (link.child.pid != 0) kill(link.child.pid, signal);
  }

  absl::Status Start(int index) {
    Link& link = links_[index];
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
        // A killed ssh or srun could not tell the nodes to stop. The end of its input tells them.
        .dies_with_parent = false};
    for (const auto& [name, value] : job_.environment)
      if (!link.launch.hidden_variables.contains(name))
        options.environment.push_back(absl::StrCat(name, "=", value));
    auto child = Spawn(options);
    if (!child.ok()) return child.status();
    link.child = *std::move(child);
    link.silent.push_back(std::move(in->write));
    for (Pipe& pipe : link.launch.more_inputs) link.silent.push_back(std::move(pipe.write));
    const auto on_marker = [this, index](std::string_view word) {
      if (absl::ConsumePrefix(&word, kGreeting)) {
        loop_.Post(
            [this, index, address = AddressInGreeting(word)] { OnGreeting(index, address); });
        return;
      }
      int code = 0;
      const bool has_code = absl::ConsumePrefix(&word, kExit) && absl::SimpleAtoi(word, &code);
      Post(has_code ? Event(NodeReportedCode{index, code}) : NodeStarted{index});
    };
    merger_.Add(std::move(out->read), STDOUT_FILENO, on_marker);
    merger_.Add(std::move(err->read), STDERR_FILENO, on_marker);
    return absl::OkStatus();
  }

  void OnGreeting(int index, const std::string& address) {
    if (const std::optional<int> port = links_[index].launch.endpoint_port) {
      const std::string endpoint = HostPort{address, *port}.ToString();
      merger_.Say(absl::StrCat("only ssh knows the name ", links_[index].launch.name,
                               ", so the nodes meet at its address, ", endpoint));
      for (Link& link : links_) Set(link.launch.start.mutable_flags(), "rdzv-endpoint", endpoint);
    }
    Handle(Greeted{index});
  }

  static void Send(Link& link) {
    for (Fd& pipe : std::exchange(link.silent, {})) {
      fcntl(pipe.get(), F_SETFL, O_NONBLOCK);
      Flush(link.inputs.emplace_back(std::move(pipe), Encode(link.launch.start)));
    }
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

  void ReadSignals() {
    for (signalfd_siginfo info{}; read(signals_.get(), &info, sizeof(info)) == sizeof(info);) {
      if (info.ssi_signo != SIGCHLD) Handle(Signalled{static_cast<int>(info.ssi_signo)});
    }
    int status = 0;
    for (pid_t pid = 0; (pid = waitpid(-1, &status, WNOHANG)) > 0;) {
      const auto link =
          std::ranges::find(links_, pid, [](const Link& each) { return each.child.pid; });
      if (link == links_.end()) continue;
      const auto failure = std::exchange(link->child, {}).ReadStartError();
      link->CloseInputs();
      const LinkEnded ended{
          static_cast<int>(link - links_.begin()),
          WIFEXITED(status) ? WEXITSTATUS(status) : kExitSignalBase + WTERMSIG(status),
          failure ? failure->Describe(link->launch.path) : ""};
      Handle(LinkReaped{ended.link});
      Do(/*after_output=*/true, [this, ended] { Handle(ended); });
    }
  }

  const Job& job_;
  FanOutCore core_;
  Fd signals_;
  rlimit open_files_;
  EventLoop loop_;
  LineMerger merger_;
  std::vector<Link> links_;
  int exit_code_ = kExitLauncherFailed;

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
