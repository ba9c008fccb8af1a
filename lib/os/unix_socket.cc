#include "lib/os/unix_socket.h"

#include <sys/un.h>

#include <array>
#include <cerrno>
#include <cstddef>
#include <cstring>
#include <set>

#include "absl/random/random.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_split.h"
#include "lib/os/shortage.h"

namespace ptlaunch {
namespace {

bool WithAddress(int (*call)(int, const sockaddr*, socklen_t), const Fd& socket,
                 std::string_view name) {
  sockaddr_un address{.sun_family = AF_UNIX};
  const size_t size = name.copy(address.sun_path + 1, sizeof(address.sun_path) - 1);
  return call(socket.get(), reinterpret_cast<sockaddr*>(&address),
              offsetof(sockaddr_un, sun_path) + 1 + size) == 0;
}

}  // namespace

std::string FreshSocketName(std::string_view prefix) {
  return absl::StrCat(prefix, absl::Hex(absl::Uniform<uint64_t>(absl::BitGen())));
}

absl::StatusOr<Fd> ListenLocally(std::string_view name) {
  Fd fd(socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0));
  if (fd && WithAddress(bind, fd, name) && listen(fd.get(), SOMAXCONN) == 0) return fd;
  return SystemError(errno, "cannot listen on a Unix socket");
}

Fd ConnectLocally(std::string_view name) {
  Fd fd(socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0));
  const timeval patience{.tv_sec = 2};
  for (const int option : {SO_SNDTIMEO, SO_RCVTIMEO})
    setsockopt(fd.get(), SOL_SOCKET, option, &patience, sizeof(patience));
  if (!WithAddress(connect, fd, name)) fd.Reset();
  return fd;
}

std::vector<std::string> LocalSockets(std::string_view prefix) {
  const std::string table = ReadFile("/proc/net/unix", 256 << 20).value_or("");
  const std::string marker = absl::StrCat(" @", prefix);
  std::set<std::string> names;
  for (const std::string_view line : absl::StrSplit(table, '\n')) {
    if (const size_t start = line.find(marker); start != std::string_view::npos)
      names.emplace(line.substr(start + 2));
  }
  return {names.begin(), names.end()};
}

ucred PeerOf(int socket) {
  ucred peer{.uid = static_cast<uid_t>(-1)};
  socklen_t size = sizeof(peer);
  getsockopt(socket, SOL_SOCKET, SO_PEERCRED, &peer, &size);
  return peer;
}

ssize_t Send(int socket, std::string_view data, int attached) {
  iovec part{const_cast<char*>(data.data()), data.size()};
  alignas(cmsghdr) std::array<char, CMSG_SPACE(sizeof(int))> control{};
  const msghdr message{.msg_iov = &part,
                       .msg_iovlen = 1,
                       .msg_control = control.data(),
                       .msg_controllen = control.size()};
  cmsghdr* header = CMSG_FIRSTHDR(&message);
  header->cmsg_len = CMSG_LEN(sizeof(int));
  header->cmsg_level = SOL_SOCKET;
  header->cmsg_type = SCM_RIGHTS;
  std::memcpy(CMSG_DATA(header), &attached, sizeof(attached));
  return sendmsg(socket, &message, MSG_DONTWAIT | MSG_NOSIGNAL);
}

ssize_t Receive(int socket, std::span<char> buffer, Fd& attached) {
  iovec part{buffer.data(), buffer.size()};
  // The kernel closes whatever descriptors do not fit.
  alignas(cmsghdr) std::array<char, CMSG_LEN(sizeof(int))> control{};
  msghdr message{.msg_iov = &part,
                 .msg_iovlen = 1,
                 .msg_control = control.data(),
                 .msg_controllen = control.size()};
  const ssize_t size = recvmsg(socket, &message, MSG_DONTWAIT | MSG_CMSG_CLOEXEC);
  const cmsghdr* header = size < 0 ? nullptr : CMSG_FIRSTHDR(&message);
  if (header != nullptr && header->cmsg_type == SCM_RIGHTS && header->cmsg_len == control.size()) {
    int descriptor = -1;
    std::memcpy(&descriptor, CMSG_DATA(header), sizeof(descriptor));
    attached.Reset(descriptor);
  }
  return size;
}

}  // namespace ptlaunch
