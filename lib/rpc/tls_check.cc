#include "lib/rpc/tls_check.h"

#include <openssl/err.h>
#include <openssl/ssl.h>

#include <cstring>
#include <memory>

#include "absl/strings/str_cat.h"

namespace ptlaunch::rpc {

absl::Status CheckTlsFiles(const TlsFiles& files) {
  if (!files.on()) return absl::OkStatus();
  const auto error = [](std::string_view flag, const std::string& path) {
    const auto code = ERR_get_error();
    const char* reason = ERR_SYSTEM_ERROR(code) ? std::strerror(ERR_GET_REASON(code))
                                                : ERR_reason_error_string(code);
    return absl::InvalidArgumentError(absl::StrCat(
        flag, " ", path, ": cannot use it as a PEM file: ", reason == nullptr ? "error" : reason));
  };
  const std::unique_ptr<SSL_CTX, decltype([](SSL_CTX* context) { SSL_CTX_free(context); })> context(
      SSL_CTX_new(TLS_method()));
  SSL_CTX_set_default_passwd_cb(context.get(),
                                [](char*, int, int, void*) { return 0; });  // Never prompt.
  if (SSL_CTX_use_certificate_chain_file(context.get(), files.cert.c_str()) != 1)
    return error("--tls-cert", files.cert);
  if (SSL_CTX_use_PrivateKey_file(context.get(), files.key.c_str(), SSL_FILETYPE_PEM) != 1 ||
      SSL_CTX_check_private_key(context.get()) != 1)
    return error("--tls-key", files.key);
  if (SSL_CTX_load_verify_locations(context.get(), files.ca.c_str(), nullptr) != 1)
    return error("--tls-ca", files.ca);
  return absl::OkStatus();
}

}  // namespace ptlaunch::rpc
