// manifest.json, which lists the files of one step. docs/checkpoints.md has the format.
#ifndef PTLAUNCH_LIB_CHECKPOINT_MANIFEST_H_
#define PTLAUNCH_LIB_CHECKPOINT_MANIFEST_H_

#include <cstdint>
#include <filesystem>
#include <string>
#include <vector>

#include "lib/checkpoint/file.h"

namespace ptlaunch::checkpoint {

inline constexpr const char* kManifestName = "manifest.json";

struct Manifest {
  int64_t step = 0;
  // Tells two saves of one step apart.
  std::string id;
  // By rank.
  std::vector<Fingerprint> parts;
};

// "rank-00003.safetensors".
std::string PartName(int rank);

// These take the step's folder. Reading throws Damaged if the file is malformed.
void WriteManifest(const std::filesystem::path& folder, const Manifest& manifest);
Manifest ReadManifest(const std::filesystem::path& folder);

}  // namespace ptlaunch::checkpoint

#endif  // PTLAUNCH_LIB_CHECKPOINT_MANIFEST_H_
