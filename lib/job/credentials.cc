#include "lib/job/credentials.h"

#include <openssl/crypto.h>

#include <array>

namespace ptlaunch {

bool SameToken(std::string_view a, std::string_view b) {
  std::array<char, kMaxTokenSize> padded_a{};
  std::array<char, kMaxTokenSize> padded_b{};
  a.copy(padded_a.data(), kMaxTokenSize);
  b.copy(padded_b.data(), kMaxTokenSize);
  return CRYPTO_memcmp(padded_a.data(), padded_b.data(), kMaxTokenSize) == 0 &&
         a.size() == b.size();
}

}  // namespace ptlaunch
