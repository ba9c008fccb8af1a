#include "lib/rpc/security.h"

#include <grpcpp/security/tls_credentials_options.h>

#include <utility>

namespace ptlaunch::rpc {
namespace {

namespace tls = grpc::experimental;

void UseFiles(const TlsFiles& files, tls::TlsCredentialsOptions& options) {
  constexpr unsigned kRefreshSeconds = 600;
  options.set_certificate_provider(std::make_shared<tls::FileWatcherCertificateProvider>(
      files.key, files.cert, files.ca, kRefreshSeconds));
  options.watch_root_certs();
  options.watch_identity_key_cert_pairs();
}

}  // namespace

std::shared_ptr<grpc::ChannelCredentials> ClientTls(const TlsFiles& files) {
  tls::TlsChannelCredentialsOptions options;
  UseFiles(files, options);
  options.set_verify_server_certs(true);
  // This replaces only the check of the name. The chain is still verified.
  options.set_certificate_verifier(std::make_shared<tls::NoOpCertificateVerifier>());
  options.set_check_call_host(false);
  return tls::TlsCredentials(options);
}

std::shared_ptr<grpc::ServerCredentials> ServerTls(const TlsFiles& files) {
  tls::TlsServerCredentialsOptions options(nullptr);
  UseFiles(files, options);
  options.set_cert_request_type(GRPC_SSL_REQUEST_AND_REQUIRE_CLIENT_CERTIFICATE_AND_VERIFY);
  return tls::TlsServerCredentials(options);
}

}  // namespace ptlaunch::rpc
