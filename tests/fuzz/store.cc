// A client's bytes, through the parser and into the key space.
#include <cstdint>
#include <string_view>

#include "lib/store/key_space.h"
#include "lib/store/request.h"

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  namespace store = ptlaunch::store;
  std::string_view rest(reinterpret_cast<const char*>(data), size);
  store::DetectDialect(rest);
  store::KeySpace keys;
  store::KeySpace::Client client;
  store::Request request;
  for (auto used = ParseRequest(rest, request);
       used.value_or(0) > 0 && keys.Apply(request, client).ok();
       used = ParseRequest(rest, request)) {
    rest = rest.substr(*used);
    keys.TakeWoken();
    client.output.clear();
  }
  keys.CancelWait(client);
  return 0;
}
