#include "lib/checkpoint/folder.h"

#include <fcntl.h>

#include <algorithm>
#include <charconv>
#include <cinttypes>
#include <cstdio>
#include <format>
#include <functional>
#include <map>
#include <optional>
#include <random>
#include <system_error>

namespace ptlaunch::checkpoint {
namespace {

namespace fs = std::filesystem;

constexpr std::string_view kStepPrefix = "step-";
constexpr std::string_view kDraftPrefix = ".ptlaunch-step-";

std::vector<std::string> Names(const fs::path& folder) {
  std::error_code error;
  std::vector<std::string> names;
  for (const fs::directory_entry& entry : fs::directory_iterator(folder, error))
    names.push_back(entry.path().filename());
  if (error && error != std::errc::no_such_file_or_directory)
    throw std::system_error(error, "cannot list " + folder.string());
  return names;
}

std::optional<int64_t> NumberAfter(std::string_view prefix, std::string_view name) {
  int64_t number = -1;
  if (name.starts_with(prefix)) std::from_chars(name.data() + prefix.size(), name.end(), number);
  return number < 0 ? std::nullopt : std::optional(number);
}

std::string ReceiptName(int rank, Fingerprint part) {
  return std::format("receipt-{}-{}-{:x}", rank, part.size, part.checksum);
}

std::map<int, Fingerprint> Receipts(const fs::path& draft) {
  std::map<int, Fingerprint> receipts;
  for (const std::string& name : Names(draft)) {
    int rank = 0;
    Fingerprint part;
    // NOLINTNEXTLINE(bugprone-unchecked-string-to-number-conversion): the name is built anew below.
    std::sscanf(name.c_str(), "receipt-%d-%" SCNd64 "-%" SCNx64, &rank, &part.size, &part.checksum);
    if (name == ReceiptName(rank, part)) receipts[rank] = part;
  }
  return receipts;
}

// If every writer of a large job listed the draft, the cost would grow as the square of the job's
// size. So a writer first looks for a sample of the parts.
bool MayBeWhole(const fs::path& draft, int world_size) {
  constexpr int kSamples = 64;
  std::error_code ignored;
  for (int rank = 0; world_size > kSamples && rank < world_size; rank += world_size / kSamples) {
    if (!fs::exists(draft / PartName(rank), ignored)) return false;
  }
  return true;
}

void SyncFolder(const fs::path& folder) { File(folder, O_RDONLY | O_DIRECTORY).Sync(); }

// What cannot be removed now is removed with a later step.
void Discard(const fs::path& path) {
  std::error_code ignored;
  fs::remove_all(path, ignored);
}

std::optional<Manifest> ManifestIfSound(const fs::path& folder) {
  try {
    return ReadManifest(folder);
  } catch (const std::runtime_error&) {
    return std::nullopt;
  }
}

void WriteAndReadBack(const fs::path& path, const File& slot, Fingerprint saved) {
  const File file(path, O_RDWR | O_CREAT | O_EXCL);
  if (slot.Scan([&](std::span<char> piece) { file.Append(piece); }) != saved)
    throw Damaged("its checksum has changed");
  file.Sync();
  posix_fadvise(file.fd(), 0, 0, POSIX_FADV_DONTNEED);  // Or the cache would answer for the disk.
  if (file.Read() != saved) {
    throw std::system_error(std::make_error_code(std::errc::io_error),
                            path.string() + " reads back differently");
  }
}

}  // namespace

fs::path Folder::PathOf(int64_t step) const {
  return path_ / std::format("{}{}", kStepPrefix, step);
}

fs::path Folder::PathOf(const Draft& draft, std::string_view stage) const {
  return path_ / std::format("{}{}.{}.{}", kDraftPrefix, draft.step, draft.id, stage);
}

std::vector<int64_t> Folder::Steps() const {
  if (ManifestIfSound(path_)) {
    throw std::runtime_error(path_.string() +
                             " is the folder of one step; give the folder above it");
  }
  std::vector<int64_t> steps;
  for (const std::string& name : Names(path_)) {
    const auto step = NumberAfter(kStepPrefix, name);
    if (step && name == PathOf(*step).filename()) steps.push_back(*step);
  }
  std::ranges::sort(steps, std::greater());
  return steps;
}

std::string Folder::Ids() const {
  std::string ids;
  for (const int64_t step : Steps())
    ids += ManifestIfSound(PathOf(step)).value_or(Manifest()).id + "\n";
  return ids;
}

void Folder::Verify(int64_t step, int first_rank, int count, int world_size) const {
  // NFS may remember that the step did not exist, until the folder is opened again.
  const File reopened(path_, O_RDONLY | O_DIRECTORY);
  const Manifest manifest = ReadManifest(PathOf(step));
  if (manifest.step != step) {
    throw Damaged(std::format("{} is that of step {}", (PathOf(step) / kManifestName).string(),
                              manifest.step));
  }
  for (int rank = first_rank; rank < first_rank + count; ++rank) {
    for (int part = rank; part < std::ssize(manifest.parts); part += world_size) {
      const fs::path path = PathOf(step) / PartName(part);
      const Fingerprint found = File(path, O_RDONLY).Read();
      if (found.size != manifest.parts[part].size) {
        throw Damaged(std::format("{} is damaged: it has {} bytes, and not {}", path.string(),
                                  found.size, manifest.parts[part].size));
      }
      if (found != manifest.parts[part])
        throw Damaged(std::format("{} is damaged: its checksum is wrong", path.string()));
    }
  }
}

bool Folder::Holds(const Draft& draft) const {
  const auto manifest = ManifestIfSound(PathOf(draft.step));
  return manifest && manifest->id == draft.id;
}

void Folder::Write(const Draft& draft, int rank, const File& slot, Fingerprint saved) const {
  const fs::path folder = PathOf(draft, "draft");
  const fs::path receipt = folder / ReceiptName(rank, saved);
  // When a job ends without its coordinator, a part's owner and its replica may both write the
  // part.
  const fs::path own = folder / std::format("unfinished-{}-{:x}", rank, std::random_device()());
  std::error_code error;
  if (Holds(draft) || fs::exists(receipt, error)) return;
  try {
    if (fs::create_directories(folder, error); error)
      throw std::system_error(error, "cannot create a folder in " + path_.string());
    WriteAndReadBack(own, slot, saved);
    fs::rename(own, folder / PartName(rank));
    const File created(receipt, O_WRONLY | O_CREAT);
  } catch (const std::runtime_error&) {
    Discard(own);
    if (!Holds(draft)) throw;
  }
}

bool Folder::Commit(const Draft& draft, int keep) const {
  if (!MayBeWhole(PathOf(draft, "draft"), draft.world_size)) return Holds(draft);
  const auto receipts = Receipts(PathOf(draft, "draft"));
  if (std::ssize(receipts) != draft.world_size) return Holds(draft);
  // Several writers may find the draft whole, and this rename succeeds for one of them.
  const fs::path whole = PathOf(draft, std::format("whole-{:x}", std::random_device()()));
  std::error_code error;
  fs::rename(PathOf(draft, "draft"), whole, error);
  if (error == std::errc::no_such_file_or_directory) return Holds(draft);
  if (error) throw std::system_error(error, "cannot rename a folder in " + path_.string());
  Manifest manifest{.step = draft.step, .id = draft.id};
  for (const auto& [rank, part] : receipts) manifest.parts.push_back(part);
  for (const std::string& name : Names(whole)) {
    if (!name.ends_with(".safetensors")) Discard(whole / name);
  }
  WriteManifest(whole, manifest);
  SyncFolder(whole);
  Publish(whole, draft);
  SyncFolder(path_);
  Prune(draft, keep);
  return true;
}

void Folder::Publish(const fs::path& from, const Draft& draft) const {
  const fs::path to = PathOf(draft.step);
  if (!fs::exists(to)) return fs::rename(from, to);
  const auto names = Names(to);
  if (!names.empty() && !std::ranges::contains(names, PartName(0)) && !ManifestIfSound(to)) {
    throw std::system_error(std::make_error_code(std::errc::file_exists),
                            to.string() + " is in the way, and ptlaunch did not write it");
  }
  // Prune() removes the step that was replaced. NFS cannot exchange two names in one go.
  if (renameat2(AT_FDCWD, from.c_str(), AT_FDCWD, to.c_str(), RENAME_EXCHANGE) == 0) return;
  fs::rename(to, PathOf(draft, "replaced"));
  fs::rename(from, to);
}

void Folder::Prune(const Draft& newest, int keep) const {
  int kept = 0;
  for (const int64_t step : Steps()) {
    // A folder without a sound manifest may be another program's.
    if (keep == 0 || step > newest.step || !ManifestIfSound(PathOf(step)) || ++kept <= keep)
      continue;
    std::error_code ignored;
    fs::rename(PathOf(step), PathOf({.step = step, .id = newest.id}, "pruned"), ignored);
  }
  for (const std::string& name : Names(path_)) {
    const auto step = NumberAfter(kDraftPrefix, name);
    const bool is_own = name.starts_with(PathOf(newest, "").filename().string());
    if (step && (*step < newest.step || is_own)) Discard(path_ / name);
  }
}

void Folder::DiscardDraftsBefore(int64_t step) const {
  for (const std::string& name : Names(path_)) {
    if (name.ends_with(".draft") && NumberAfter(kDraftPrefix, name).value_or(step) < step)
      Discard(path_ / name);
  }
}

void Folder::Withdraw(int rank) const {
  for (const std::string& name : Names(path_)) {
    if (!name.starts_with(kDraftPrefix) || !name.ends_with(".draft")) continue;
    const auto receipts = Receipts(path_ / name);
    if (const auto own = receipts.find(rank); own != receipts.end())
      Discard(path_ / name / ReceiptName(rank, own->second));
    Discard(path_ / name / PartName(rank));
  }
}

}  // namespace ptlaunch::checkpoint
