// The TCP connections that carry the stand-in's start-up messages and its collectives' data.
#ifndef PTLAUNCH_TESTS_STANDINS_NCCL_SOCKETS_H_
#define PTLAUNCH_TESTS_STANDINS_NCCL_SOCKETS_H_

#include <nccl.h>
#include <netinet/in.h>

#include <atomic>
#include <string>
#include <utility>
#include <vector>

namespace standin {

// Thrown inside the library, and turned into a result code at its edge.
struct Failure {
  ncclResult_t code;
  std::string reason;
  // The descriptor whose other end has gone, if that is the reason.
  int closed = -1;
};

// Every wait ends with a Failure once this is set.
using AbortFlag = std::atomic<bool>;

class Socket {
 public:
  Socket() = default;
  Socket(Socket&& other) noexcept : fd_(std::exchange(other.fd_, -1)) {}
  Socket& operator=(Socket other) {
    std::swap(fd_, other.fd_);
    return *this;
  }
  ~Socket();

  // On the interface that NCCL would choose.
  static Socket Listen();
  static Socket Dial(const sockaddr_in& address, const AbortFlag& aborted);
  Socket Accept(const AbortFlag& aborted) const;

  int fd() const { return fd_; }
  sockaddr_in address() const;

 private:
  explicit Socket(int fd);

  int fd_ = -1;
};

struct Transfer {
  static Transfer Send(const Socket& socket, const void* data, size_t size) {
    return {socket.fd(), true, static_cast<char*>(const_cast<void*>(data)), size};
  }
  static Transfer Receive(const Socket& socket, void* data, size_t size) {
    return {socket.fd(), false, static_cast<char*>(data), size};
  }

  int fd;
  bool sends;
  char* data;
  size_t size;
};

// Makes all transfers at the same time, except that those on one socket keep their order.
void Move(std::vector<Transfer> transfers, const AbortFlag& aborted);

}  // namespace standin

#endif  // PTLAUNCH_TESTS_STANDINS_NCCL_SOCKETS_H_
