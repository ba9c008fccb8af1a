// The checkpoints on disk. Many nodes write to one folder, and need no word with each other:
//
//   1. Each writer puts its parts into a hidden draft of the step. It syncs each part, reads the
//   part
//      back, and then leaves a receipt: an empty file whose name holds the part's fingerprint.
//   2. The writer that finds every receipt adds the manifest, and renames the draft to step-N.
//
// So step-N is whole from the moment that it exists. Failures throw Damaged or std::system_error.
#ifndef PTLAUNCH_LIB_CHECKPOINT_FOLDER_H_
#define PTLAUNCH_LIB_CHECKPOINT_FOLDER_H_

#include <cstdint>
#include <filesystem>
#include <string>
#include <utility>
#include <vector>

#include "lib/checkpoint/file.h"
#include "lib/checkpoint/manifest.h"

namespace ptlaunch::checkpoint {

// One save by all ranks.
struct Draft {
  int64_t step = 0;
  int world_size = 0;
  // The same for all of the save's writers. It becomes part of a file name.
  std::string id;
};

class Folder {
 public:
  explicit Folder(std::filesystem::path path) : path_(std::move(path)) {}

  // Newest first, whether or not they verify. A folder that does not exist has none.
  std::vector<int64_t> Steps() const;
  std::filesystem::path PathOf(int64_t step) const;
  // The ids of the steps, joined.
  std::string Ids() const;
  // Verifies the files that `count` ranks from `first_rank` on must answer for, so that a world of
  // any size verifies every file once.
  void Verify(int64_t step, int first_rank, int count, int world_size) const;

  // Throws Damaged only if `slot`, a file in memory, no longer has the fingerprint `saved`.
  void Write(const Draft& draft, int rank, const File& slot, Fingerprint saved) const;
  // Returns whether the draft has become a step. If this call made it one, then only the `keep`
  // newest steps up to it stay, or all if `keep` is 0.
  bool Commit(const Draft& draft, int keep) const;
  // Drafts that have failed would otherwise keep the room that the next step needs.
  void DiscardDraftsBefore(int64_t step) const;
  // Withdraws the rank's parts from all drafts, which a job that was killed may have left.
  void Withdraw(int rank) const;

 private:
  std::filesystem::path PathOf(const Draft& draft, std::string_view stage) const;
  bool Holds(const Draft& draft) const;
  void Publish(const std::filesystem::path& from, const Draft& draft) const;
  void Prune(const Draft& newest, int keep) const;

  std::filesystem::path path_;
};

}  // namespace ptlaunch::checkpoint

#endif  // PTLAUNCH_LIB_CHECKPOINT_FOLDER_H_
