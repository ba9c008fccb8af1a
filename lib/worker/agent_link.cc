#include "lib/worker/agent_link.h"

#include <poll.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <unistd.h>

#include <array>
#include <atomic>
#include <cerrno>
#include <cstddef>
#include <cstring>
#include <format>
#include <utility>

#include "lib/worker/error.h"

namespace ptlaunch::worker {
namespace {

using Clock = std::chrono::steady_clock;

// The coordinator keeps the deadline, since it can name the missing ranks. This covers its absence.
constexpr std::chrono::seconds kSlack(15);

class Connection {
 public:
  Connection() = default;
  Connection(const Connection&) = delete;
  ~Connection() { close(fd_); }

  void Send(const std::string& name, const wire::Request& request) const {
    sockaddr_un address{.sun_family = AF_UNIX};
    const size_t length = offsetof(sockaddr_un, sun_path) + 1 +
                          name.copy(address.sun_path + 1, sizeof(address.sun_path) - 1);
    while (connect(fd_, reinterpret_cast<sockaddr*>(&address), length) != 0)
      ThrowUnlessInterrupted();
    const std::string frame = Encode(request);
    for (size_t sent = 0; sent < frame.size();) {
      const ssize_t size = send(fd_, frame.data() + sent, frame.size() - sent, MSG_NOSIGNAL);
      if (size < 0)
        ThrowUnlessInterrupted();
      else
        sent += size;
    }
  }

  wire::Reply Receive(Clock::time_point deadline, const std::function<void()>& check) {
    std::string data;
    while (!wire::Body(data)) {
      if (Clock::now() >= deadline) return {"timed out, with no word from the coordinator"};
      check();
      pollfd readable{.fd = fd_, .events = POLLIN};
      const int ready = poll(&readable, 1, 100);
      was_signalled_ = ready < 0;
      if (ready <= 0) continue;
      std::array<char, 65536> chunk{};
      const ssize_t size = Read(chunk);
      if (size == 0) return {"the launcher closed the connection"};
      if (size < 0)
        ThrowUnlessInterrupted();
      else
        data.append(chunk.data(), size);
    }
    return wire::DecodeReply(*wire::Body(data))
        .value_or(wire::Reply{"the launcher's reply is malformed"});
  }

  // Whether a signal handler has ended the latest wait of Receive().
  bool was_signalled() const { return was_signalled_; }
  std::optional<checkpoint::File> TakeAttached() { return std::move(attached_); }

 private:
  ssize_t Read(std::span<char> buffer) {
    iovec part{buffer.data(), buffer.size()};
    alignas(cmsghdr) std::array<char, CMSG_LEN(sizeof(int))> control{};
    msghdr message{.msg_iov = &part,
                   .msg_iovlen = 1,
                   .msg_control = control.data(),
                   .msg_controllen = control.size()};
    const ssize_t size = recvmsg(fd_, &message, MSG_CMSG_CLOEXEC);
    if (const cmsghdr* header = size < 0 ? nullptr : CMSG_FIRSTHDR(&message)) {
      int descriptor = -1;
      std::memcpy(&descriptor, CMSG_DATA(header), sizeof(descriptor));
      attached_.emplace(descriptor, "a checkpoint's slot");
    }
    return size;
  }

  static void ThrowUnlessInterrupted() {
    if (errno != EINTR)
      throw Error(
          std::format("cannot reach the launcher at $PTLAUNCH_SOCKET: {}", std::strerror(errno)));
  }

  int fd_ = socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0);
  bool was_signalled_ = false;
  std::optional<checkpoint::File> attached_;
};

}  // namespace

void SendHeartbeat(const Settings& settings) {
  static std::atomic<Clock::time_point> next;
  if (settings.socket.empty() || Clock::now() < next.load()) return;
  next = Clock::now() + std::chrono::milliseconds(100);
  Connection().Send(settings.socket,
                    {.kind = wire::Request::Kind::kHeartbeat, .rank = settings.rank});
}

std::vector<std::string> Exchange(const Settings& settings, const topology::Group& group,
                                  std::string purpose, std::string payload,
                                  const Patience& patience) {
  const auto error = [&](std::string_view text) {
    return Error(std::format("{} on group {}: {}", purpose, group.name(), text));
  };
  if (payload.size() > wire::kMaxPayload) {
    throw error(
        std::format("{} bytes are over the limit of {}", payload.size(), wire::kMaxPayload));
  }
  if (group.size() == 1) return {std::move(payload)};
  if (settings.socket.empty() || settings.own_world)
    throw error("this needs the coordinator; start the program with ptlaunch");

  const std::chrono::milliseconds timeout = patience.time_left.value_or(settings.timeout);
  Connection connection;
  connection.Send(settings.socket, {.rank = settings.rank,
                                    .group = group.name(),
                                    .axes = group.axes(),
                                    .purpose = purpose,
                                    .timeout_ms = static_cast<int>(timeout.count()),
                                    .payload = std::move(payload)});
  wire::Reply reply = connection.Receive(Clock::now() + timeout + kSlack, patience.check);
  if (!reply.error.empty()) throw error(reply.error);
  std::vector<std::string> payloads(group.size());
  for (auto& [place, data] : reply.payloads) payloads.at(place) = std::move(data);
  return payloads;
}

void AskForReplacement(const Settings& settings, std::string reason) {
  if (settings.socket.empty()) return;
  Connection connection;
  connection.Send(settings.socket, {.kind = wire::Request::Kind::kReplacement,
                                    .rank = settings.rank,
                                    .payload = std::move(reason)});
  connection.Receive(Clock::now() + kSlack, [] {});
}

CheckpointReply AskAboutCheckpoints(const Settings& settings, wire::Request request) {
  request.rank = settings.rank;
  request.timeout_ms = static_cast<int>(settings.timeout.count());
  Connection connection;
  connection.Send(settings.socket, request);
  // The agent keeps the deadline, since it can say what the call has waited for.
  wire::Reply reply = connection.Receive(Clock::time_point::max(), [&] {
    if (connection.was_signalled() && request.kind != wire::Request::Kind::kEndSave)
      throw Signalled();
  });
  if (!reply.error.empty()) throw Error(reply.error);
  return {std::move(reply), connection.TakeAttached()};
}

}  // namespace ptlaunch::worker
