#include "lib/worker/wire.h"

#include <concepts>
#include <cstring>

namespace ptlaunch::wire {
namespace {

constexpr int kMostAxes = 8;
constexpr size_t kLongestName = 200;

void Put(std::string& out, std::integral auto number) {
  out.append(reinterpret_cast<const char*>(&number), sizeof(number));
}

void Put(std::string& out, std::string_view text) {
  Put(out, static_cast<int32_t>(text.size()));
  out += text;
}

std::string Frame(std::string_view body) {
  std::string frame;
  Put(frame, body);
  return frame;
}

// After reading past the end it gives zeros and empty texts, so a caller checks once.
class Reader {
 public:
  explicit Reader(std::string_view data) : rest_(data) {}

  template <typename Integer = int32_t>
  Integer Number() {
    Integer number = 0;
    const std::string_view bytes = Take(sizeof(number));
    if (ok_) std::memcpy(&number, bytes.data(), bytes.size());
    return number;
  }
  std::string_view Text() { return Take(static_cast<uint32_t>(Number())); }
  bool ok() const { return ok_; }

 private:
  std::string_view Take(size_t size) {
    ok_ &= size <= rest_.size();
    if (!ok_) return "";
    return std::exchange(rest_, rest_.substr(size)).substr(0, size);
  }

  std::string_view rest_;
  bool ok_ = true;
};

}  // namespace

std::string Encode(const Request& request) {
  std::string body;
  Put(body, static_cast<int32_t>(request.kind));
  Put(body, request.rank);
  if (request.kind == Request::Kind::kReplacement) Put(body, request.payload);
  if (request.is_about_checkpoints()) {
    Put(body, request.timeout_ms);
    Put(body, request.step);
    Put(body, request.size);
  }
  if (request.kind != Request::Kind::kOffer) return Frame(body);
  Put(body, request.group);
  Put(body, static_cast<int32_t>(request.axes.size()));
  for (const topology::Axis& axis : request.axes) {
    Put(body, axis.stride);
    Put(body, axis.size);
  }
  Put(body, request.purpose);
  Put(body, request.timeout_ms);
  Put(body, request.payload);
  return Frame(body);
}

std::string Encode(const Reply& reply) {
  std::string body;
  Put(body, reply.error);
  Put(body, static_cast<int32_t>(reply.payloads.size()));
  for (const auto& [place, payload] : reply.payloads) {
    Put(body, place);
    Put(body, payload);
  }
  return Frame(body);
}

std::optional<std::string_view> Body(std::string_view data) {
  Reader reader(data);
  const std::string_view body = reader.Text();
  return reader.ok() ? std::optional(body) : std::nullopt;
}

std::optional<Request> DecodeRequest(std::string_view body) {
  Reader reader(body);
  const int32_t kind = reader.Number();
  if (kind < 1 || kind > static_cast<int32_t>(Request::Kind::kAwaitSave)) return std::nullopt;
  Request request{.kind = static_cast<Request::Kind>(kind), .rank = reader.Number()};
  if (request.kind == Request::Kind::kReplacement) request.payload = reader.Text();
  if (request.is_about_checkpoints()) {
    request.timeout_ms = reader.Number();
    request.step = reader.Number<int64_t>();
    request.size = reader.Number<int64_t>();
  }
  if (request.kind == Request::Kind::kOffer) {
    request.group = reader.Text();
    const int32_t axes = reader.Number();
    if (axes > kMostAxes) return std::nullopt;
    for (int i = 0; i < axes; ++i) request.axes.push_back({reader.Number(), reader.Number()});
    request.purpose = reader.Text();
    request.timeout_ms = reader.Number();
    request.payload = reader.Text();
  }
  if (!reader.ok() || request.group.size() > kLongestName ||
      request.purpose.size() > kLongestName || request.payload.size() > kMaxPayload) {
    return std::nullopt;
  }
  return request;
}

std::optional<Reply> DecodeReply(std::string_view body) {
  Reader reader(body);
  Reply reply{std::string(reader.Text())};
  for (int32_t count = reader.Number(); count > 0 && reader.ok(); --count) {
    const int32_t place = reader.Number();
    reply.payloads.emplace_back(place, reader.Text());
  }
  return reader.ok() ? std::optional(std::move(reply)) : std::nullopt;
}

}  // namespace ptlaunch::wire
