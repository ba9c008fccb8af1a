#include "agent/checkpoints/channel.h"

#include <endian.h>
#include <fcntl.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <openssl/err.h>
#include <openssl/ssl.h>
#include <sys/sendfile.h>
#include <sys/socket.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <bit>
#include <cerrno>
#include <string>
#include <system_error>
#include <utility>

#include "lib/os/net.h"

namespace ptlaunch::checkpoints {
namespace {

// Enough for the sizes and checksums of the most ranks that a node can have.
constexpr uint32_t kLongestMessage = 128 << 10;

// Takes the result of a read or a write.
size_t Moved(ssize_t result) {
  if (result > 0) return result;
  if (result == 0) throw Interrupted("the connection was closed");
  throw Interrupted(errno == EAGAIN ? "no answer came" : std::generic_category().message(errno));
}

[[noreturn]] void FailTls() {
  const char* reason = ERR_reason_error_string(ERR_get_error());
  throw Interrupted(std::string("TLS failed: ") + (reason == nullptr ? "no answer came" : reason));
}

}  // namespace

void Channel::FreeSsl::operator()(ssl_st* ssl) const { SSL_free(ssl); }

Channel::Channel(const v1::DataPort& port, const Options& options) {
  auto socket =
      Connect({port.address(), port.port()}, std::min(options.patience, absl::Seconds(5)));
  if (!socket.ok()) throw Interrupted(std::string(socket.status().message()));
  socket_ = *std::move(socket);
  Block(options.patience);
  Write(std::bit_cast<std::array<char, 8>>(htole64(port.key())));
  if (options.tls.on()) StartTls(options.tls, /*is_caller=*/true);
}

Channel::Channel(Fd socket, const Options& options) : socket_(std::move(socket)) {
  Block(options.patience);
  if (options.tls.on()) StartTls(options.tls, /*is_caller=*/false);
}

void Channel::Block(absl::Duration patience) {
  fcntl(socket_.get(), F_SETFL, fcntl(socket_.get(), F_GETFL) & ~O_NONBLOCK);
  const timeval limit = absl::ToTimeval(patience);
  for (const int option : {SO_RCVTIMEO, SO_SNDTIMEO})
    setsockopt(socket_.get(), SOL_SOCKET, option, &limit, sizeof(limit));
  const int on = 1;
  setsockopt(socket_.get(), IPPROTO_TCP, TCP_NODELAY, &on, sizeof(on));
}

// As on the coordinator's port, any certificate that the job's authority has signed is accepted.
void Channel::StartTls(const TlsFiles& files, bool is_caller) {
  const std::unique_ptr<SSL_CTX, decltype([](SSL_CTX* context) { SSL_CTX_free(context); })> context(
      SSL_CTX_new(TLS_method()));
  if (!context || SSL_CTX_use_certificate_chain_file(context.get(), files.cert.c_str()) != 1 ||
      SSL_CTX_use_PrivateKey_file(context.get(), files.key.c_str(), SSL_FILETYPE_PEM) != 1 ||
      SSL_CTX_load_verify_locations(context.get(), files.ca.c_str(), nullptr) != 1)
    FailTls();
  SSL_CTX_set_verify(context.get(), SSL_VERIFY_PEER | SSL_VERIFY_FAIL_IF_NO_PEER_CERT, nullptr);
  SSL_CTX_set_num_tickets(context.get(), 0);
  ssl_.reset(SSL_new(context.get()));
  if (!ssl_ || SSL_set_fd(ssl_.get(), socket_.get()) != 1 ||
      (is_caller ? SSL_connect(ssl_.get()) : SSL_accept(ssl_.get())) != 1)
    FailTls();
}

void Channel::Write(std::span<const char> bytes) {
  while (!bytes.empty()) {
    const int size = static_cast<int>(bytes.size());
    bytes =
        bytes.subspan(Moved(TEMP_FAILURE_RETRY(ssl_ ? SSL_write(ssl_.get(), bytes.data(), size)
                                                    : write(socket_.get(), bytes.data(), size))));
  }
}

void Channel::Read(std::span<char> bytes) {
  while (!bytes.empty()) {
    const int size = static_cast<int>(bytes.size());
    bytes =
        bytes.subspan(Moved(TEMP_FAILURE_RETRY(ssl_ ? SSL_read(ssl_.get(), bytes.data(), size)
                                                    : read(socket_.get(), bytes.data(), size))));
  }
}

void Channel::Send(const v1::Shipment& message) {
  const auto length = std::bit_cast<std::array<char, 4>>(htole32(message.ByteSizeLong()));
  Write(std::string(length.begin(), length.end()) + message.SerializeAsString());
}

v1::Shipment Channel::Receive() {
  std::array<char, 4> length{};
  Read(length);
  const uint32_t size = le32toh(std::bit_cast<uint32_t>(length));
  if (size > kLongestMessage) throw Interrupted("a message is too long");
  std::string bytes(size, 0);
  Read(bytes);
  v1::Shipment message;
  if (!message.ParseFromString(bytes)) throw Interrupted("a message is malformed");
  return message;
}

void Channel::Send(const checkpoint::File& file) {
  if (ssl_) {
    file.Scan([this](std::span<char> piece) { Write(piece); });
    return;
  }
  const int64_t size = file.size();
  for (off_t sent = 0; sent < size;)
    Moved(TEMP_FAILURE_RETRY(sendfile(socket_.get(), file.fd(), &sent, size - sent)));
}

checkpoint::Fingerprint Channel::Receive(const checkpoint::File& file) {
  return file.Scan([this](std::span<char> piece) { Read(piece); });
}

}  // namespace ptlaunch::checkpoints
