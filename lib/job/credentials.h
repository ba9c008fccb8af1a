#ifndef PTLAUNCH_LIB_JOB_CREDENTIALS_H_
#define PTLAUNCH_LIB_JOB_CREDENTIALS_H_

#include <string>
#include <string_view>

namespace ptlaunch {

inline constexpr size_t kMaxTokenSize = 1024;

// Either may be empty.
struct Tokens {
  std::string job;
  // Admits a client to a coordinator daemon.
  std::string coordinator;
};

// For mutual TLS: absolute paths of PEM files. All three are set, or none.
struct TlsFiles {
  std::string cert;
  std::string key;
  std::string ca;

  bool on() const { return !ca.empty(); }
};

struct Credentials {
  Tokens tokens;
  TlsFiles tls;
};

// Its time does not depend on where the two differ.
bool SameToken(std::string_view a, std::string_view b);

}  // namespace ptlaunch

#endif  // PTLAUNCH_LIB_JOB_CREDENTIALS_H_
