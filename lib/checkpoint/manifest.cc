#include "lib/checkpoint/manifest.h"

#include <fcntl.h>

#include <charconv>
#include <format>
#include <nlohmann/json.hpp>

namespace ptlaunch::checkpoint {
namespace {

using Json = nlohmann::ordered_json;

constexpr int kVersion = 1;
constexpr const char* kFormat = "ptlaunch checkpoint";

Manifest Parse(const Json& json) {
  if (json.at("format") != kFormat) throw Damaged("it is not a manifest of ptlaunch");
  if (json.at("version") != kVersion) {
    throw Damaged(std::format("it has version {}, and this ptlaunch reads version {}",
                              json.at("version").dump(), kVersion));
  }
  Manifest manifest{.step = json.at("step"), .id = json.at("id")};
  for (const Json& file : json.at("files")) {
    const std::string name = PartName(static_cast<int>(manifest.parts.size()));
    const std::string hex = file.at("xxh3_64");
    Fingerprint& part = manifest.parts.emplace_back(file.at("size").get<int64_t>());
    if (file.at("name") != name ||
        *std::from_chars(hex.data(), hex.data() + hex.size(), part.checksum, 16).ptr != 0)
      throw Damaged(std::format("its entry for {} is malformed", name));
  }
  if (manifest.parts.empty() || json.at("world_size") != manifest.parts.size())
    throw Damaged("it does not list one file for each rank");
  return manifest;
}

}  // namespace

std::string PartName(int rank) { return std::format("rank-{:05}.safetensors", rank); }

void WriteManifest(const std::filesystem::path& folder, const Manifest& manifest) {
  Json files = Json::array();
  for (const Fingerprint& part : manifest.parts) {
    files.push_back({{"name", PartName(static_cast<int>(files.size()))},
                     {"size", part.size},
                     {"xxh3_64", std::format("{:016x}", part.checksum)}});
  }
  const Json json = {{"format", kFormat}, {"version", kVersion},        {"step", manifest.step},
                     {"id", manifest.id}, {"world_size", files.size()}, {"files", files}};
  const File file(folder / kManifestName, O_WRONLY | O_CREAT | O_TRUNC);
  file.Append(json.dump(1) + "\n");
  file.Sync();
}

Manifest ReadManifest(const std::filesystem::path& folder) {
  const std::filesystem::path path = folder / kManifestName;
  std::string text;
  File(path, O_RDONLY).Read([&](std::span<char> piece) {
    text.append(piece.data(), piece.size());
  });
  try {
    return Parse(Json::parse(text));
  } catch (const Json::exception&) {
    throw Damaged(std::format("{} is malformed", path.string()));
  } catch (const Damaged& problem) {
    throw Damaged(std::format("{} cannot be used: {}", path.string(), problem.what()));
  }
}

}  // namespace ptlaunch::checkpoint
