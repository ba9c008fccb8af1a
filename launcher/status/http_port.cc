#include "launcher/status/http_port.h"

#include <algorithm>
#include <asio/io_context.hpp>
#include <asio/posix/stream_descriptor.hpp>
#include <asio/read_until.hpp>
#include <asio/write.hpp>
#include <tuple>
#include <utility>

#include "lib/os/caller.h"
#include "lib/os/shortage.h"

namespace ptlaunch::control {
namespace {

constexpr size_t kLongestRequest = 32 << 10;
constexpr size_t kMostUnsentBytes = 16 << 20;

}  // namespace

struct HttpPort::Connection {
  asio::posix::stream_descriptor socket;
  std::string request;
  std::string response;
};

HttpPort::HttpPort(EventLoop& loop, Fd socket, Responder respond)
    : loop_(loop),
      respond_(std::move(respond)),
      lobby_(loop,
             {.seats = std::clamp<int64_t>(OpenFileLimit() / 16, 1, 256),
              .patience = absl::Seconds(30)},
             [this](int fd) { Close(fd); }),
      listener_(loop, std::move(socket), [this](Fd caller) { Accept(std::move(caller)); }, {}) {}

void HttpPort::Accept(Fd socket) {
  const int fd = socket.get();
  const auto connection = connections_[fd] = std::make_shared<Connection>(
      asio::posix::stream_descriptor(loop_.context(), socket.Release()));
  asio::async_read_until(connection->socket,
                         asio::dynamic_buffer(connection->request, kLongestRequest), "\r\n\r\n",
                         [this, connection, fd](asio::error_code error, size_t) {
                           if (connection->socket.is_open())
                             error ? Close(fd) : Respond(connection);
                         });
  lobby_.Enter(fd, CallerOf(fd).Source());
}

void HttpPort::Respond(const std::shared_ptr<Connection>& connection) {
  std::string response = respond_(connection->request);
  while (bytes_ > 0 && bytes_ + response.size() > kMostUnsentBytes) lobby_.MakeRoom();
  if (!connection->socket.is_open()) return;
  bytes_ += response.size();
  connection->response = std::move(response);
  asio::async_write(connection->socket, asio::buffer(connection->response),
                    [this, connection](asio::error_code, size_t) {
                      if (connection->socket.is_open()) Close(connection->socket.native_handle());
                    });
}

void HttpPort::Close(int fd) {
  lobby_.Leave(fd);
  const auto connection = std::move(connections_.extract(fd).mapped());
  bytes_ -= connection->response.size();
  asio::error_code ignored;
  std::ignore = connection->socket.close(ignored);
}

}  // namespace ptlaunch::control
