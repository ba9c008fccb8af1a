#include "lib/worker/checkpoints.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/stat.h>

#include <algorithm>
#include <array>
#include <bit>
#include <format>
#include <string>
#include <utility>

#include "lib/checkpoint/folder.h"
#include "lib/worker/error.h"

namespace ptlaunch::worker {
namespace {

using checkpoint::File;

constexpr size_t kHeaderSize = 256;

// The start of a safetensors file: the length of the header, and the header.
std::string HeaderForBytes(size_t size) {
  const auto length = std::bit_cast<std::array<char, 8>>(uint64_t{kHeaderSize - 8});
  std::string header(length.begin(), length.end());
  header +=
      std::format(R"({{"data":{{"dtype":"U8","shape":[{0}],"data_offsets":[0,{0}]}}}})", size);
  header.resize(kHeaderSize, ' ');
  return header;
}

auto DespiteSignals(const auto& call) {
  while (true) {
    try {
      return call();
    } catch (const Signalled&) {
      continue;
    }
  }
}

// A write to the mapping changes only the caller's own view.
checkpoint::Mapping MapPrivately(const File& file) {
  return {file, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_NORESERVE, 0, file.size()};
}

}  // namespace

std::span<char> Checkpoints::Begin(int64_t step, int64_t size, bool pin) {
  if (step < 0) throw Error(std::format("step {} is negative", step));
  begun_.reset();
  const File file = depot_->BeginSave(step, size);
  struct stat facts{};
  if (fstat(file.fd(), &facts) != 0) throw Error("this process has no descriptor left for a slot");
  if (const auto known = slots_.find(facts.st_ino);
      known != slots_.end() && std::ssize(known->second.bytes()) != size)
    slots_.erase(known);
  SlotMapping& slot = slots_.try_emplace(facts.st_ino, file, size).first->second;
  if (pin) slot.Pin();
  begun_ = step;
  return slot.bytes();
}

void Checkpoints::End() {
  if (!begun_) throw Error("no save has begun");
  depot_->EndSave(*std::exchange(begun_, std::nullopt));
}

std::optional<Checkpoints::Opened> Checkpoints::Open() {
  Close();
  if (auto found = depot_->Find()) found_.emplace(*std::move(found));
  if (!found_) return std::nullopt;
  if (found_->slot) {
    parts_.emplace(settings_.rank, MapPrivately(*found_->slot));
    checksums_[settings_.rank] = found_->checksum;
    return Opened{found_->step, settings_.world_size};
  }
  int world_size = 0;
  const auto folder = checkpoint::Folder(found_->folder).PathOf(found_->step);
  for (const checkpoint::Fingerprint& part : checkpoint::ReadManifest(folder).parts)
    checksums_[world_size++] = part.checksum;
  return Opened{found_->step, world_size};
}

void Checkpoints::Verify(int rank) {
  if (checkpoint::ChecksumOf(Part(rank)) == checksums_[rank]) return;
  throw Error(std::format("the copy of step {} for rank {} is damaged: its checksum is wrong",
                          found_->step, rank));
}

std::span<char> Checkpoints::Part(int rank) {
  if (!parts_.contains(rank)) {
    if (!found_ || found_->slot) {
      throw Error(
          std::format("rank {} needs what rank {} saved, so the state is not divided among "
                      "the ranks as it was",
                      settings_.rank, rank));
    }
    const auto folder = checkpoint::Folder(found_->folder).PathOf(found_->step);
    parts_.emplace(rank, MapPrivately(File(folder / checkpoint::PartName(rank), O_RDONLY)));
  }
  return parts_.at(rank).bytes();
}

void Checkpoints::Close() {
  parts_.clear();
  checksums_.clear();
  found_.reset();
}

void Checkpoints::SaveBytes(int64_t step, std::span<const char> bytes) {
  const std::string header = HeaderForBytes(bytes.size());
  const std::span slot = DespiteSignals(
      [&] { return Begin(step, std::ssize(header) + std::ssize(bytes), /*pin=*/false); });
  std::ranges::copy(bytes, std::ranges::copy(header, slot.begin()).out);
  End();
}

std::optional<int64_t> Checkpoints::RestoreBytes(std::span<char> buffer, size_t& size) {
  size = 0;
  const std::optional<Opened> opened = DespiteSignals([this] { return Open(); });
  if (!opened) return std::nullopt;
  if (opened->world_size != settings_.world_size) {
    throw Error(
        std::format("step {} was saved by {} ranks, and plain bytes cannot be divided among {}",
                    opened->step, opened->world_size, settings_.world_size));
  }
  Verify(settings_.rank);
  const std::span part = Part(settings_.rank);
  const std::span bytes = part.subspan(std::min(kHeaderSize, part.size()));
  if (!std::string_view(part).starts_with(HeaderForBytes(bytes.size())))
    throw Error(std::format("step {} was not saved by ptlaunch_checkpoint_save()", opened->step));
  size = bytes.size();
  if (size > buffer.size())
    throw Error(std::format("step {} has {} bytes, and the buffer only {}", opened->step, size,
                            buffer.size()));
  std::ranges::copy(bytes, buffer.begin());
  Close();
  return opened->step;
}

void Checkpoints::AwaitBytes() {
  DespiteSignals([this] { Await(); });
}

}  // namespace ptlaunch::worker
