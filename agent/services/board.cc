#include "agent/services/board.h"

#include <fcntl.h>
#include <unistd.h>

#include <string>
#include <tuple>

#include "google/protobuf/json/json.h"

namespace ptlaunch::agent {
namespace {

constexpr off_t kSlotSize = 256 << 10;
// F_GET_SEALS, which the headers of the oldest supported system lack.
constexpr int kGetSeals = 1034;

}  // namespace

std::optional<Board> Board::Adopt(Fd memory) {
  if (fcntl(memory.get(), kGetSeals) < 0) return std::nullopt;
  return Board(std::move(memory));
}

// The board is never mapped, because a worker that shrank it would then crash the agent.
Board::Words Board::ReadWords() const {
  Words words{};
  std::ignore = pread(memory_.get(), words.data(), sizeof(words), 0);
  return words;
}

void Board::Request(uint32_t number) const {
  std::ignore = pwrite(memory_.get(), &number, sizeof(number), 0);
}

void Board::Refresh() { words_ = ReadWords(); }

Board::Reading Board::Read(Slot slot, google::protobuf::Message& message) {
  // A worker that steps quickly may be rewriting the slot at any moment.
  constexpr int kAttempts = 4;
  const size_t index = std::to_underlying(slot);
  for (int attempt = 0; attempt < kAttempts && words_[2 * index] != versions_read_[index];
       ++attempt) {
    const uint32_t version = words_[2 * index];
    const uint32_t length = words_[(2 * index) + 1];
    std::string text(length <= kSlotSize ? length : 0, '\0');
    std::ignore =
        pread(memory_.get(), text.data(), text.size(), static_cast<off_t>(index) * kSlotSize);
    Refresh();
    if (version % 2 != 0 || words_[2 * index] != version) continue;
    versions_read_[index] = version;
    return google::protobuf::json::JsonStringToMessage(text, &message).ok() ? Reading::kNew
                                                                            : Reading::kNonsense;
  }
  return Reading::kUnchanged;
}

}  // namespace ptlaunch::agent
