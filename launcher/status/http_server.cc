#include "launcher/status/http_server.h"

#include <httplib.h>

#include <memory>
#include <thread>
#include <vector>

#include "absl/strings/str_cat.h"
#include "launcher/status/http_port.h"
#include "launcher/status/views.h"
#include "lib/os/shortage.h"
#include "lib/text/text.h"

namespace ptlaunch::control {
namespace {

using Snapshot = absl::StatusOr<std::vector<v1::JobStatus>>;

// However many callers there are, the coordinator gets each request at most twice a second.
class CachedRequest {
 public:
  CachedRequest(const HandleServer& handle, bool liveness_only) : handle_(handle) {
    request_.set_liveness_only(liveness_only);
  }

  Snapshot Get() {
    if (MonotonicNow() < expires_) return last_;
    const auto reply = Ask(handle_.Get(), {}, request_);
    last_ = reply.ok() ? Snapshot(std::vector(reply->jobs().begin(), reply->jobs().end()))
                       : reply.status();
    expires_ = MonotonicNow() + absl::Milliseconds(500);
    return last_;
  }

 private:
  const HandleServer& handle_;
  v1::ControlRequest request_;
  Snapshot last_;
  absl::Duration expires_ = -absl::InfiniteDuration();
};

// A request and its response in memory, in the form that cpp-httplib reads and writes.
class Exchange final : public httplib::Stream {
 public:
  explicit Exchange(std::string_view request) : request_(request) {}

  ssize_t read(char* data, size_t size) override {
    size = request_.copy(data, size);
    request_.remove_prefix(size);
    return static_cast<ssize_t>(size);
  }
  ssize_t write(const char* data, size_t size) override {
    response.append(data, size);
    return static_cast<ssize_t>(size);
  }
  bool is_readable() const override { return true; }
  bool wait_readable() const override { return true; }
  bool wait_writable() const override { return true; }
  void get_remote_ip_and_port(std::string&, int&) const override {}
  void get_local_ip_and_port(std::string&, int&) const override {}
  socket_t socket() const override { return INVALID_SOCKET; }
  time_t duration() const override { return 0; }

  std::string response;

 private:
  std::string_view request_;
};

class Pages final : private httplib::Server {
 public:
  explicit Pages(const HandleServer& handle)
      : status_(handle, /*liveness_only=*/false), liveness_(handle, /*liveness_only=*/true) {
    Route("/", "text/html; charset=utf-8", status_, RenderPage);
    Route("/status.json", "application/json", status_, RenderJson);
    Route("/metrics", "text/plain; version=0.0.4", status_, RenderMetrics);
    Route("/healthz", "text/plain", liveness_, [](Jobs) { return std::string("ok\n"); });
    set_default_headers(
        {{"Content-Security-Policy", "default-src 'none'; style-src 'unsafe-inline'"},
         {"X-Content-Type-Options", "nosniff"}});
    set_payload_max_length(0);
  }

  std::string Respond(std::string_view request) {
    Exchange exchange(request);
    bool closed = false;
    process_request(exchange, "", 0, "", 0, /*close_connection=*/true, closed, nullptr);
    return std::move(exchange.response);
  }

 private:
  void Route(const std::string& path, const char* type, CachedRequest& source,
             std::string (*render)(Jobs)) {
    Get(path, [&source, type, render](const httplib::Request&, httplib::Response& response) {
      const Snapshot jobs = source.Get();
      if (jobs.ok()) return response.set_content(render(*jobs), type);
      response.status = httplib::ServiceUnavailable_503;
      response.set_header("Refresh", "5");
      response.set_content(Printable(jobs.status().message()) + "\n", "text/plain");
    });
  }

  CachedRequest status_;
  // A scheduler may probe every node, so the answer to a probe must not grow with the job.
  CachedRequest liveness_;
};

struct Site {
  Site(const HandleServer& handle, Fd socket)
      : pages(handle), port(loop, std::move(socket), [this](std::string_view request) {
          return pages.Respond(request);
        }) {}

  Pages pages;
  EventLoop loop;
  HttpPort port;
};

}  // namespace

absl::StatusOr<std::string> ServeHttp(const HostPort& where, const HandleServer& handle) {
  HostPort served{where.host.empty() ? "0.0.0.0" : where.host, where.port};
  const std::string failure = absl::StrCat("--http: cannot listen on ", served.ToString());
  const auto addresses = Resolve(served.host);
  auto socket = addresses.ok() ? Listen({addresses->front(), served.port}) : addresses.status();
  if (!socket.ok())
    return absl::Status(socket.status().code(),
                        absl::StrCat(failure, ": ", socket.status().message()));
  absl::Status started = Attempt(failure, [&] {
    auto site = std::make_unique<Site>(handle, *std::move(socket));
    served.port = site->port.port();
    std::thread([site = std::move(site)] { site->loop.Run(); }).detach();
  });
  if (!started.ok()) return started;
  return absl::StrCat("status page at http://", served.ToString(), "/");
}

}  // namespace ptlaunch::control
