#include "launcher/status/http_server.h"

#include <httplib.h>

#include <mutex>
#include <thread>
#include <vector>

#include "absl/strings/str_cat.h"
#include "launcher/status/views.h"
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
    const std::scoped_lock lock(mutex_);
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
  std::mutex mutex_;
  Snapshot last_;
  absl::Duration expires_ = -absl::InfiniteDuration();
};

}  // namespace

absl::StatusOr<std::string> ServeHttp(const HostPort& where, const HandleServer& handle) {
  static httplib::Server& server = *new httplib::Server;
  static CachedRequest& status = *new CachedRequest(handle, /*liveness_only=*/false);
  // A scheduler may probe every node, so the answer to a probe must not grow with the job.
  static CachedRequest& liveness = *new CachedRequest(handle, /*liveness_only=*/true);
  const auto route = [](const std::string& path, const char* type, CachedRequest& source,
                        std::string (*render)(Jobs)) {
    server.Get(path, [&source, type, render](const httplib::Request&, httplib::Response& response) {
      const Snapshot jobs = source.Get();
      if (jobs.ok()) return response.set_content(render(*jobs), type);
      response.status = httplib::ServiceUnavailable_503;
      response.set_header("Refresh", "5");
      response.set_content(Printable(jobs.status().message()) + "\n", "text/plain");
    });
  };
  route("/", "text/html; charset=utf-8", status, RenderPage);
  route("/status.json", "application/json", status, RenderJson);
  route("/metrics", "text/plain; version=0.0.4", status, RenderMetrics);
  route("/healthz", "text/plain", liveness, [](Jobs) { return std::string("ok\n"); });
  server.set_default_headers(
      {{"Content-Security-Policy", "default-src 'none'; style-src 'unsafe-inline'"},
       {"X-Content-Type-Options", "nosniff"}});
  server.set_payload_max_length(0);
  server.new_task_queue = [] { return new httplib::ThreadPool(4, 4, 64); };
  // Its default would share the port with another job.
  server.set_socket_options(
      [](socket_t socket) { httplib::set_socket_opt(socket, SOL_SOCKET, SO_REUSEADDR, 1); });

  const std::string host = where.host.empty() ? "0.0.0.0" : where.host;
  const int port = where.port == 0                         ? server.bind_to_any_port(host)
                   : server.bind_to_port(host, where.port) ? where.port
                                                           : -1;
  if (port < 0)
    return absl::UnavailableError(
        absl::StrCat("--http: cannot listen on ", HostPort{host, where.port}.ToString()));
  std::thread([] { server.listen_after_bind(); }).detach();
  return absl::StrCat("status page at http://", HostPort{host, port}.ToString(), "/");
}

}  // namespace ptlaunch::control
