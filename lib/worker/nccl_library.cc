#include "lib/worker/nccl_library.h"

#include <cstdio>
#include <cstdlib>
#include <filesystem>
#include <format>
#include <vector>

namespace ptlaunch::worker {
namespace {

namespace fs = std::filesystem;

constexpr const char* kName = "libnccl.so.2";
constexpr const char* kFixedId = "NCCL_COMM_ID";

// Where pip and conda put it.
std::vector<fs::path> BesidePython(const fs::path& python) {
  std::vector<fs::path> paths;
  if (!python.is_absolute()) return paths;
  const fs::path lib = python.parent_path().parent_path() / "lib";
  std::error_code ignored;
  for (const auto& entry : fs::directory_iterator(lib, ignored)) {
    if (!entry.path().filename().string().starts_with("python")) continue;
    for (const char* packages : {"site-packages", "dist-packages"})
      paths.push_back(entry.path() / packages / "nvidia/nccl/lib" / kName);
  }
  paths.push_back(lib / kName);
  return paths;
}

void* Open(const std::string& python) {
  constexpr int kMode = RTLD_NOW | RTLD_LOCAL;
  if (void* library = dlopen(kName, kMode | RTLD_NOLOAD)) return library;
  if (const char* path = std::getenv("PTLAUNCH_NCCL_LIBRARY"); path != nullptr && *path != 0) {
    if (void* library = dlopen(path, kMode)) return library;
    throw Error(std::format("cannot load PTLAUNCH_NCCL_LIBRARY: {}", dlerror()));
  }
  for (const fs::path& path : BesidePython(python)) {
    if (void* library = dlopen(path.c_str(), kMode)) return library;
  }
  if (void* library = dlopen(kName, kMode)) return library;
  throw Error(
      std::format("cannot load NCCL ({}); set PTLAUNCH_NCCL_LIBRARY to its path", dlerror()));
}

}  // namespace

const Nccl& Nccl::Load(const std::string& python) {
  static const Nccl nccl = [&] {
    if (std::getenv(kFixedId) != nullptr) {
      std::fputs(
          "ptlaunch: warning: ignoring NCCL_COMM_ID, which would give every group the same ID\n",
          stderr);
      unsetenv(kFixedId);
    }
    return Nccl(Open(python));
  }();
  return nccl;
}

std::string Nccl::Version() const {
  int code = 0;
  Check(get_version(&code), "tell its version");
  return std::format("{}.{}.{}", code / 10000, code / 100 % 100, code % 100);
}

const char* Nccl::Path() const {
  Dl_info found{};
  if (dladdr(reinterpret_cast<void*>(get_version), &found) == 0)
    throw Error("cannot tell which file NCCL was loaded from");
  return found.dli_fname;
}

ncclUniqueId Nccl::MakeId() const {
  ncclUniqueId id{};
  Check(get_id(&id), "make a unique ID");
  // NCCL copies its config files into the environment during its first call.
  if (std::getenv(kFixedId) != nullptr)
    throw Error("NCCL_COMM_ID gives every group the same ID; remove it from nccl.conf");
  return id;
}

void Nccl::Check(ncclResult_t code, std::string_view action) const {
  if (code == ncclSuccess) return;
  const std::string_view detail = last_error(nullptr);
  throw Error(std::format("NCCL cannot {}: {}{}{}", action, error_string(code),
                          detail.empty() ? "" : ": ", detail));
}

}  // namespace ptlaunch::worker
