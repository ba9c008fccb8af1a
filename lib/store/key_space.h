// The meaning of the store's requests, with no sockets.
#ifndef PTLAUNCH_LIB_STORE_KEY_SPACE_H_
#define PTLAUNCH_LIB_STORE_KEY_SPACE_H_

#include <cstddef>
#include <cstdint>
#include <deque>
#include <list>
#include <span>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "absl/container/node_hash_map.h"
#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "lib/store/request.h"

namespace ptlaunch::store {

inline constexpr size_t kMaxStoredBytes = size_t{4} << 30;

class KeySpace {
 public:
  class Client {
   public:
    // Replies not yet sent. The key space only appends.
    std::string output;

   private:
    friend KeySpace;
    // The keys that its pending wait still lacks, each with its place in that key's line.
    absl::flat_hash_map<std::string, std::list<Client*>::iterator> awaited_;
  };

  explicit KeySpace(size_t capacity = kMaxStoredBytes) : capacity_(capacity) {}

  // The protocol has no error reply, so after an error the connection must be closed.
  absl::Status Apply(const Request& request, Client& client);

  // Drops the client's pending wait. Call it before destroying a client.
  void CancelWait(Client& client);

  // The clients whose wait has been answered since the last call.
  std::vector<Client*> TakeWoken() { return std::exchange(woken_, {}); }

 private:
  using Blobs = std::span<const std::string_view>;

  bool Has(std::string_view key) const;
  std::string_view Get(std::string_view key) const;
  absl::Status Charge(size_t bytes);
  // Keeps the first `kept` bytes of the key's value, and puts `tail` after them. Wakes nobody.
  absl::Status Store(std::string_view key, size_t kept, std::string_view tail);
  absl::StatusOr<int64_t> Increment(std::string_view key, int64_t amount);

  absl::Status Set(Blobs pairs);
  absl::Status Append(std::string_view key, std::string_view tail);
  absl::Status CompareSet(Blobs blobs, Client& client);
  absl::Status GetAll(Blobs keys, Client& client) const;
  absl::Status Add(std::string_view key, int64_t amount, Client& client);
  absl::Status Barrier(std::string_view key, int64_t size, Client& client);
  bool Delete(std::string_view key);
  absl::Status Push(std::string_view key, std::string_view value);
  void Pop(std::string_view key, Client& client);
  int64_t QueueLength(std::string_view key) const;

  void Wait(Blobs keys, Client& client);
  void Await(std::string_view key, Client& client);
  void Wake(std::string_view key, size_t most = SIZE_MAX);

  size_t capacity_;
  size_t used_ = 0;
  absl::flat_hash_map<std::string, std::string> values_;
  absl::flat_hash_map<std::string, std::deque<std::string>> queues_;  // None is empty.
  absl::node_hash_map<std::string, std::list<Client*>> waiters_;
  std::vector<Client*> woken_;
};

}  // namespace ptlaunch::store

#endif  // PTLAUNCH_LIB_STORE_KEY_SPACE_H_
