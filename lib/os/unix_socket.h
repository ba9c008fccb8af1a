// Unix sockets in the abstract namespace, which vanish with their process and leave no file.
#ifndef PTLAUNCH_LIB_OS_UNIX_SOCKET_H_
#define PTLAUNCH_LIB_OS_UNIX_SOCKET_H_

#include <sys/socket.h>

#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"
#include "lib/os/fd.h"

namespace ptlaunch {

// `prefix` and a random suffix.
std::string FreshSocketName(std::string_view prefix);

// Non-blocking. Anyone may connect, so check the peer.
absl::StatusOr<Fd> ListenLocally(std::string_view name);
// Blocking, for at most two seconds at a time. Unset if that fails.
Fd ConnectLocally(std::string_view name);
// The names with this prefix in this network namespace.
std::vector<std::string> LocalSockets(std::string_view prefix);

ucred PeerOf(int socket);

// Like read(), but never blocks. If a descriptor came with the bytes, it is put into `attached`.
ssize_t Receive(int socket, std::span<char> buffer, Fd& attached);
// Like write(), but never blocks, and passes a copy of the descriptor `attached` with the bytes.
ssize_t Send(int socket, std::string_view data, int attached);

}  // namespace ptlaunch

#endif  // PTLAUNCH_LIB_OS_UNIX_SOCKET_H_
