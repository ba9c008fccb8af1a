#include "lib/store/key_space.h"

#include <algorithm>
#include <charconv>

#include "absl/strings/ascii.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/strip.h"

namespace ptlaunch::store {
namespace {

constexpr char kReady = 0;
constexpr char kNotReady = 1;
constexpr char kWaitCancelled = 1;

// Roughly what an entry costs, with its slot in the table.
size_t EntrySize(std::string_view key, std::string_view value) {
  return 96 + key.size() + value.size();
}

template <typename Integer>
void Reply(KeySpace::Client& client, Integer value) {
  client.output.append(reinterpret_cast<const char*>(&value), sizeof(value));
}

void ReplyBlob(KeySpace::Client& client, std::string_view blob) {
  Reply<uint64_t>(client, blob.size());
  client.output.append(blob);
}

}  // namespace

absl::Status KeySpace::Apply(const Request& request, Client& client) {
  const Blobs blobs = request.blobs;
  switch (request.opcode) {
    case Opcode::kValidate:
      return absl::InvalidArgumentError("VALIDATE came twice");
    case Opcode::kSet:
    case Opcode::kMultiSet:
      return Set(blobs);
    case Opcode::kCompareSet:
      return CompareSet(blobs, client);
    case Opcode::kGet:
    case Opcode::kMultiGet:
      return GetAll(blobs, client);
    case Opcode::kAdd:
      return Add(blobs[0], request.number, client);
    case Opcode::kAppend:
      return Append(blobs[0], blobs[1]);
    case Opcode::kQueuePush:
      return Push(blobs[0], blobs[1]);
    case Opcode::kBarrier:
      return Barrier(blobs[0], request.number, client);
    case Opcode::kCheck:
      Reply(client,
            std::ranges::all_of(blobs, [this](auto key) { return Has(key); }) ? kReady : kNotReady);
      break;
    case Opcode::kWait:
      Wait(blobs, client);
      break;
    case Opcode::kGetNumKeys:
      Reply<uint64_t>(client, values_.size());
      break;
    case Opcode::kDeleteKey:
      Reply<int64_t>(client, Delete(blobs[0]) ? 1 : 0);
      break;
    case Opcode::kCancelWait:
      CancelWait(client);
      Reply(client, kWaitCancelled);
      break;
    case Opcode::kPing:
      Reply(client, static_cast<uint32_t>(request.number));
      break;
    case Opcode::kQueuePop:
      Pop(blobs[0], client);
      break;
    case Opcode::kQueueLen:
      Reply(client, QueueLength(blobs[0]));
      break;
    case Opcode::kListKeys:
      Reply<uint64_t>(client, values_.size());
      for (const auto& [key, value] : values_) ReplyBlob(client, key);
      break;
  }
  return absl::OkStatus();
}

bool KeySpace::Has(std::string_view key) const {
  return values_.contains(key) || queues_.contains(key);
}

std::string_view KeySpace::Get(std::string_view key) const {
  const auto entry = values_.find(key);
  return entry == values_.end() ? std::string_view() : entry->second;
}

absl::Status KeySpace::Charge(size_t bytes) {
  if (used_ + bytes > capacity_) {
    return absl::ResourceExhaustedError(absl::StrCat("the store is full (", capacity_, " bytes)"));
  }
  used_ += bytes;
  return absl::OkStatus();
}

absl::Status KeySpace::Store(std::string_view key, size_t kept, std::string_view tail) {
  auto entry = values_.find(key);
  const bool is_new = entry == values_.end();
  const size_t before = is_new ? 0 : EntrySize(key, entry->second);
  const size_t after = EntrySize(key, tail) + kept;
  if (after <= before) {
    used_ -= before - after;
  } else if (absl::Status status = Charge(after - before); !status.ok()) {
    return status;
  }
  if (is_new) entry = values_.try_emplace(key).first;
  entry->second.erase(kept).append(tail);
  if (after < before / 2) entry->second.shrink_to_fit();
  return absl::OkStatus();
}

absl::StatusOr<int64_t> KeySpace::Increment(std::string_view key, int64_t amount) {
  int64_t total = 0;
  if (values_.contains(key)) {
    // As std::stoll reads it in PyTorch's server: " +12abc" is 12.
    const auto text = absl::StripPrefix(absl::StripLeadingAsciiWhitespace(Get(key)), "+");
    if (std::from_chars(text.data(), text.data() + text.size(), total).ec != std::errc()) {
      return absl::InvalidArgumentError("ADD met a value that is not a number");
    }
  }
  total = static_cast<int64_t>(static_cast<uint64_t>(total) + static_cast<uint64_t>(amount));
  if (absl::Status status = Store(key, 0, absl::AlphaNum(total).Piece()); !status.ok())
    return status;
  return total;
}

absl::Status KeySpace::Set(Blobs pairs) {
  for (size_t i = 0; i < pairs.size(); i += 2) {
    if (absl::Status status = Store(pairs[i], 0, pairs[i + 1]); !status.ok()) return status;
    Wake(pairs[i]);
  }
  return absl::OkStatus();
}

absl::Status KeySpace::Append(std::string_view key, std::string_view tail) {
  absl::Status status = Store(key, Get(key).size(), tail);
  if (status.ok()) Wake(key);
  return status;
}

absl::Status KeySpace::CompareSet(Blobs blobs, Client& client) {
  const std::string_view key = blobs[0];
  const std::string_view expected = blobs[1];
  if (Get(key) != expected) {
    ReplyBlob(client, values_.contains(key) ? Get(key) : expected);
    return absl::OkStatus();
  }
  if (absl::Status status = Store(key, 0, blobs[2]); !status.ok()) return status;
  ReplyBlob(client, blobs[2]);
  Wake(key);
  return absl::OkStatus();
}

absl::Status KeySpace::GetAll(Blobs keys, Client& client) const {
  size_t size = 0;
  for (const std::string_view key : keys) size += Get(key).size();
  if (keys.size() > 1 && size > kMaxMessageSize) {
    return absl::OutOfRangeError(absl::StrCat("a reply would be over ", kMaxMessageSize, " bytes"));
  }
  for (const std::string_view key : keys) ReplyBlob(client, Get(key));
  return absl::OkStatus();
}

absl::Status KeySpace::Add(std::string_view key, int64_t amount, Client& client) {
  const auto total = Increment(key, amount);
  if (!total.ok()) return total.status();
  Reply(client, *total);
  Wake(key);
  return absl::OkStatus();
}

absl::Status KeySpace::Barrier(std::string_view key, int64_t size, Client& client) {
  const auto arrived = Increment(key, 1);
  if (!arrived.ok()) return arrived.status();
  CancelWait(client);
  if (*arrived < size) {
    Await(key, client);
  } else {
    Reply(client, kReady);
    Wake(key);
  }
  return absl::OkStatus();
}

bool KeySpace::Delete(std::string_view key) {
  const auto entry = values_.extract(key);
  if (entry) used_ -= EntrySize(key, entry.mapped());
  return !entry.empty();
}

absl::Status KeySpace::Push(std::string_view key, std::string_view value) {
  if (absl::Status status = Charge(EntrySize(key, value)); !status.ok()) return status;
  queues_[key].emplace_back(value);
  Wake(key, 1);
  return absl::OkStatus();
}

void KeySpace::Pop(std::string_view key, Client& client) {
  Reply(client, QueueLength(key));
  const auto entry = queues_.find(key);
  if (entry == queues_.end()) return;
  std::deque<std::string>& queue = entry->second;
  ReplyBlob(client, queue.front());
  used_ -= EntrySize(key, queue.front());
  queue.pop_front();
  if (queue.empty()) queues_.erase(entry);
}

int64_t KeySpace::QueueLength(std::string_view key) const {
  const auto entry = queues_.find(key);
  return entry == queues_.end() ? 0 : std::ssize(entry->second);
}

void KeySpace::Wait(Blobs keys, Client& client) {
  CancelWait(client);  // Some clients give up on a wait without saying so.
  for (const std::string_view key : keys) {
    if (!Has(key)) Await(key, client);
  }
  if (client.awaited_.empty()) Reply(client, kReady);
}

void KeySpace::Await(std::string_view key, Client& client) {
  const auto [place, is_new] = client.awaited_.try_emplace(key);
  if (!is_new) return;
  std::list<Client*>& line = waiters_[key];
  place->second = line.insert(line.end(), &client);
}

void KeySpace::CancelWait(Client& client) {
  for (const auto& [key, place] : client.awaited_) {
    const auto line = waiters_.find(key);
    line->second.erase(place);
    if (line->second.empty()) waiters_.erase(line);
  }
  client.awaited_.clear();
}

void KeySpace::Wake(std::string_view key, size_t most) {
  const auto entry = waiters_.find(key);
  if (entry == waiters_.end()) return;
  std::list<Client*>& line = entry->second;
  for (; most > 0 && !line.empty(); --most) {
    Client& client = *line.front();
    line.pop_front();
    client.awaited_.erase(key);
    if (client.awaited_.empty()) {
      Reply(client, kReady);
      woken_.push_back(&client);
    }
  }
  if (line.empty()) waiters_.erase(entry);
}

}  // namespace ptlaunch::store
