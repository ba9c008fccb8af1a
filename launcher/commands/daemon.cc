#include "launcher/commands/daemon.h"

#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <csignal>
#include <thread>
#include <utility>

#include "absl/strings/str_cat.h"
#include "launcher/coordinator/coordinator.h"
#include "launcher/flags/endpoint.h"
#include "launcher/status/handle.h"
#include "launcher/status/http_server.h"
#include "lib/os/listener.h"
#include "lib/os/random.h"
#include "lib/os/spawn.h"
#include "lib/text/text.h"

namespace ptlaunch {
namespace {

// A log reader that stalls must not stall the jobs, so lines are dropped past a backlog.
class Log {
 public:
  void Say(std::string_view text) {
    constexpr int kMostLines = 10'000;
    if (backlog_ >= kMostLines) return;
    ++backlog_;
    loop_.Post([this, line = absl::StrCat("ptlaunch: ", text, "\n")] {
      WriteAll(STDERR_FILENO, line).IgnoreError();
      --backlog_;
    });
  }

  void Start() {
    std::thread([this] { loop_.Run(); }).detach();
  }

 private:
  EventLoop loop_;
  std::atomic<int> backlog_ = 0;
};

}  // namespace

absl::Status RunDaemon(FlagReader& flags, const Credentials& credentials) {
  HostPort where = ReadListenAddress(flags, "listen");
  const std::optional<HostPort> http =
      flags.Has("http") ? std::optional(ReadListenAddress(flags, "http")) : std::nullopt;
  const coordinator::HubConfig config{
      .id = RandomId(),
      .token = credentials.tokens.job,
      .owner_key = RandomId(),
      .max_jobs = flags.Integer("max-jobs", coordinator::HubConfig().max_jobs, 1, 1 << 20),
      .epoch = MonotonicEpoch()};
  const int per_address = flags.Integer("max-connections", ConnectionLimit::kDefault, 1, 1 << 24);
  const bool guarded = flags.Switch("insecure") || !config.token.empty() || credentials.tls.on();
  if (!flags.status().ok()) return flags.status();
  if (!where.host.empty()) {
    const auto addresses = Resolve(where.host);
    if (!addresses.ok()) return addresses.status();
    where.host = *std::ranges::min_element(
        *addresses, {}, [](const std::string& address) { return address.contains(':'); });
  }
  if (!guarded && !IsLoopback(where.host)) {
    flags.Refuse("listen",
                 "anyone who can reach this address could join or disturb jobs; give --token-file "
                 "or the --tls flags, or say --insecure");
    return flags.status();
  }
  auto socket = Listen(where);
  if (!socket.ok()) return socket.status();
  const HostPort bound = LocalEnd(socket->get());

  // It has nothing to save: the agents hold the jobs' state.
  for (const int number : {SIGTERM, SIGINT}) signal(number, [](int) { _exit(0); });
  signal(SIGPIPE, SIG_IGN);
  RaiseOpenFileLimit();
  static Log& log = *new Log;
  const auto warn = [](const absl::Status& status) {
    log.Say(absl::StrCat("warning: ", status.message()));
  };
  static EventLoop& loop = *new EventLoop;
  static control::HandleServer& handle =
      *new control::HandleServer(loop, "", config.owner_key, credentials.tls, warn);
  handle.SetCoordinator(
      {bound.host == "::" || bound.host == "0.0.0.0" ? std::string(kLoopbackAddress) : bound.host,
       bound.port});
  if (http) {
    const auto serving = control::ServeHttp(*http, handle);
    if (!serving.ok()) return serving.status();
    log.Say(*serving);
  }
  coordinator::Coordinator coordinator(loop, config, credentials.tls,
                                       [](const std::string& text) { log.Say(text); });
  if (absl::Status status = coordinator.StartServer(); !status.ok()) return status;
  const Listener listener(loop, *std::move(socket),
                          [&coordinator](Fd caller) { coordinator.Serve(std::move(caller)); },
                          {.per_address = per_address, .on_starved = warn});
  log.Say(absl::StrCat("coordinator listening on ", bound.ToString()));
  log.Start();
  loop.Run();
  std::unreachable();
}

}  // namespace ptlaunch
