// A board is shared memory that a Python worker's observer writes and the agent reads.
//
// The board begins with 32-bit words. The agent writes word 0, to ask for the worker's Records.
// Word 1 is 1 while the worker waits for its peers. Words 2N and 2N + 1 are the version and the
// length of slot N. The version is odd while the worker writes the slot. Slot N starts at N times
// 256 KiB, and holds a message of proto/observations.proto as JSON.
#ifndef PTLAUNCH_AGENT_SERVICES_BOARD_H_
#define PTLAUNCH_AGENT_SERVICES_BOARD_H_

#include <array>
#include <cstdint>
#include <optional>
#include <utility>

#include "google/protobuf/message.h"
#include "lib/os/fd.h"

namespace ptlaunch::agent {

class Board {
 public:
  enum class Slot : uint8_t {
    kOptimizerStep = 1,
    kHeartbeat,
    kSigns,
    kArrivals,
    kRecords,
    kSave,
    kImports
  };
  enum class Reading : uint8_t { kUnchanged, kNew, kNonsense };

  // Unset unless `memory` is shared memory. Reading any other file could block.
  static std::optional<Board> Adopt(Fd memory);

  void Request(uint32_t number) const;
  // Call this before a round of Read().
  void Refresh();
  bool shows_waiting() const { return words_[1] == 1; }
  // `message` is of use only after kNew.
  Reading Read(Slot slot, google::protobuf::Message& message);

 private:
  static constexpr int kSlots = 8;
  using Words = std::array<uint32_t, size_t{2} * kSlots>;

  explicit Board(Fd memory) : memory_(std::move(memory)) {}
  Words ReadWords() const;

  Fd memory_;
  Words words_{};
  std::array<uint32_t, kSlots> versions_read_{};
};

}  // namespace ptlaunch::agent

#endif  // PTLAUNCH_AGENT_SERVICES_BOARD_H_
