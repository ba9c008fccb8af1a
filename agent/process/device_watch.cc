#include "agent/process/device_watch.h"

#include <fcntl.h>
#include <poll.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <unistd.h>

#include <array>
#include <cerrno>
#include <csignal>
#include <filesystem>
#include <mutex>
#include <ranges>
#include <system_error>
#include <thread>
#include <utility>
#include <vector>

#include "absl/strings/str_cat.h"
#include "agent/devices/gpu_monitor.h"
#include "agent/devices/nvml.h"
#include "agent/devices/nvml_library.h"
#include "agent/devices/port_monitor.h"
#include "lib/os/shortage.h"

namespace ptlaunch::agent {
namespace {

using devices::Fault;

constexpr absl::Duration kPollInterval = absl::Seconds(2);
// A message has one byte for whether the agent has asked, one for the grade, and then the finding.
constexpr size_t kLongestMessage = 1024;

void Tell(int socket, bool was_asked, const std::optional<Fault>& fault) {
  const v1::Health::Grade grade = !fault              ? v1::Health::SOUND
                                  : fault->is_lasting ? v1::Health::FAULTY
                                                      : v1::Health::DOUBTFUL;
  std::string message = {static_cast<char>(was_asked), static_cast<char>(grade)};
  if (fault) message += fault->text;
  send(socket, message.data(), message.size(), MSG_NOSIGNAL);
}

// A fault in a GPU that no worker uses is no reason to give up the node.
std::optional<devices::GpuMonitor> MonitorUsedGpus(const Job& job) {
  if (devices::NvmlLibrary() == nullptr) return std::nullopt;
  const auto gpus = devices::ListGpus();
  if (!gpus.ok() || gpus->empty()) return std::nullopt;
  const auto chosen = job.environment.find("CUDA_VISIBLE_DEVICES");
  const devices::Visible visible = devices::VisibleDevices(
      *gpus, chosen == job.environment.end() ? std::nullopt : std::optional(chosen->second));
  const auto used =
      visible.devices | std::views::drop(job.first_device) | std::views::take(job.nproc);
  return devices::GpuMonitor({used.begin(), used.end()}, job.hostname, getppid());
}

[[noreturn]] void Watch(const Job& job, int socket) {
  devices::PortMonitor ports(devices::kInfinibandFolder, job.hostname);
  ports.Poll();
  std::optional<devices::GpuMonitor> gpus = MonitorUsedGpus(job);
  std::mutex mutex;
  std::optional<Fault> xid;
  const auto relay_xids = [&] {
    while (const std::optional<Fault> fault = gpus->AwaitXid()) {
      const std::scoped_lock lock(mutex);
      devices::KeepWorse(xid, fault);
      Tell(socket, /*was_asked=*/false, xid);
    }
  };
  if (gpus && !Attempt("", [&] { std::thread(relay_xids).detach(); }).ok()) _exit(1);
  for (bool was_asked = false;;) {
    std::optional<Fault> polled = gpus ? gpus->Poll(MonotonicNow()) : std::nullopt;
    devices::KeepWorse(polled, ports.Poll());
    {
      // An XID says more than the state that it leaves behind.
      const std::scoped_lock lock(mutex);
      std::optional<Fault> worst = xid;
      devices::KeepWorse(worst, polled);
      Tell(socket, was_asked, worst);
    }
    pollfd request{.fd = socket, .events = POLLIN};
    was_asked = poll(&request, 1, static_cast<int>(absl::ToInt64Milliseconds(kPollInterval))) > 0;
    if (char byte = 0; was_asked && read(socket, &byte, 1) <= 0) _exit(0);
  }
}

}  // namespace

std::optional<DeviceWatcher> ForkDeviceWatcher(const Job& job) {
  std::error_code absent;
  const bool has_ports = !std::filesystem::is_empty(devices::kInfinibandFolder, absent) && !absent;
  if (!job.care.device_checks || (!has_ports && devices::NvmlLibrary() == nullptr))
    return std::nullopt;
  std::array<int, 2> ends{};
  if (socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, ends.data()) != 0) return std::nullopt;
  Fd ours(ends[0]);
  const Fd theirs(ends[1]);
  const pid_t pid = fork();
  if (pid < 0) return std::nullopt;
  if (pid > 0) return DeviceWatcher{pid, std::move(ours)};
  ours.Reset();
  prctl(PR_SET_PDEATHSIG, SIGKILL);
  prctl(PR_SET_NAME, "ptlaunch-health");
  // A child that is stuck in the driver must not keep the reader of the job's output waiting.
  const int null = open("/dev/null", O_RDWR | O_CLOEXEC);
  for (int stream = 0; stream < 3; ++stream) dup2(null, stream);
  Watch(job, theirs.get());
}

DeviceWatch::DeviceWatch(EventLoop& loop, const Job& job, Fd socket,
                         std::function<void(Event)> emit, std::function<void(std::string)> say)
    : job_(job),
      socket_(std::move(socket)),
      emit_(std::move(emit)),
      say_(std::move(say)),
      watch_(std::in_place, loop, socket_.get(), [this] { Read(); }),
      silence_(loop, [this] { OnSilence(); }) {
  silence_.Start(job_.care.health_timeout + kPollInterval);
}

void DeviceWatch::Ask() {
  if (!watch_) return emit_(DevicesChecked{.was_asked = true});
  send(socket_.get(), "?", 1, MSG_DONTWAIT | MSG_NOSIGNAL);
}

void DeviceWatch::Read() {
  std::array<char, kLongestMessage> message{};
  const ssize_t size = recv(socket_.get(), message.data(), message.size(), MSG_DONTWAIT);
  if (size < 0 && errno == EAGAIN) return;
  if (size < 2) {
    silence_.Cancel();
    say_("warning: the process that watches this node's devices has ended, so they go unchecked");
    emit_(DevicesChecked{.was_asked = true});
    return watch_.reset();
  }
  was_asked_after_silence_ = false;
  silence_.Start(job_.care.health_timeout + kPollInterval);
  DevicesChecked checked{.was_asked = message[0] != 0};
  checked.health.set_grade(static_cast<v1::Health::Grade>(message[1]));
  checked.health.set_finding(std::string_view(message.data() + 2, size - 2));
  emit_(std::move(checked));
}

// The whole job may have been suspended, so the child gets one more interval to answer.
void DeviceWatch::OnSilence() {
  if (!std::exchange(was_asked_after_silence_, true)) {
    Ask();
    return silence_.Start(kPollInterval);
  }
  DevicesChecked checked{.was_asked = true};
  checked.health.set_grade(v1::Health::DOUBTFUL);
  checked.health.set_finding(absl::StrCat("the device driver of ", job_.hostname,
                                          " has not answered for ",
                                          InSeconds(job_.care.health_timeout)));
  emit_(std::move(checked));
}

}  // namespace ptlaunch::agent
