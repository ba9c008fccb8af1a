#include "launcher/remote/start.h"

#include <poll.h>
#include <unistd.h>

#include <cerrno>
#include <cstdlib>
#include <filesystem>

#include "absl/strings/str_cat.h"
#include "launcher/flags/commands.h"
#include "lib/os/random.h"

namespace ptlaunch::remote {
namespace {

constexpr uint32_t kMaxStartSize = 16 << 20;

std::string Secret() { return absl::StrCat(absl::Hex(RandomId()), absl::Hex(RandomId())); }

// Never more, since the bytes that follow are the keeper's.
bool ReadExactly(char* data, size_t size) {
  while (size > 0) {
    const ssize_t count = read(STDIN_FILENO, data, size);
    if (count <= 0) return false;
    data += count;
    size -= count;
  }
  return true;
}

bool HasHungUp() {
  pollfd input{.fd = STDIN_FILENO, .events = POLLRDHUP};
  return poll(&input, 1, 0) > 0;
}

}  // namespace

v1::RemoteStart MakeStart(const FlagValues& flags, std::span<const config::NcclOption> nccl,
                          const std::vector<std::string>& program, const Machine& machine) {
  v1::RemoteStart start;
  start.set_version(Version());
  start.set_marker(absl::StrCat("ptlaunch-", Secret(), " "));
  std::error_code ignored;
  start.set_folder(std::filesystem::current_path(ignored).string());
  for (const auto& [name, value] : flags) {
    if (name != "config" && !name.ends_with("token-file"))
      Set(start.mutable_flags(), name, value.text);
  }
  for (const config::NcclOption& option : nccl) {
    v1::RemoteStart::NcclOption& copy = *start.add_nccl();
    copy.set_group(option.group);
    copy.set_name(option.name);
    copy.set_value(option.value);
  }
  start.mutable_program()->Assign(program.begin(), program.end());
  const Tokens& tokens = machine.credentials.tokens;
  Set(start.mutable_environment(), "PTLAUNCH_TOKEN", tokens.job.empty() ? Secret() : tokens.job);
  Set(start.mutable_environment(), "PTLAUNCH_COORDINATOR_TOKEN", tokens.coordinator);
  Set(start.mutable_environment(), "PYTHON_EXEC", machine.python);
  return start;
}

void Set(google::protobuf::RepeatedPtrField<v1::RemoteStart::Pair>* pairs, std::string_view name,
         std::string_view value) {
  v1::RemoteStart::Pair& pair = *pairs->Add();
  pair.set_name(name);
  pair.set_value(value);
}

std::string Encode(const v1::RemoteStart& start) {
  const auto size = static_cast<uint32_t>(start.ByteSizeLong());
  return std::string(reinterpret_cast<const char*>(&size), sizeof(size)) +
         start.SerializeAsString();
}

absl::StatusOr<v1::RemoteStart> ReadStart() {
  uint32_t size = 0;
  v1::RemoteStart start;
  if (ReadExactly(reinterpret_cast<char*>(&size), sizeof(size)) && size <= kMaxStartSize) {
    if (std::string data(size, 0); ReadExactly(data.data(), size) && start.ParseFromString(data)) {
      // After a login that hung, the job's files may belong to a later run.
      if (HasHungUp()) return absl::CancelledError("the launcher no longer waits for this host");
      return start;
    }
  }
  return absl::InvalidArgumentError(
      "no job came on standard input; --remote is for ptlaunch's own use");
}

absl::Status Enter(const v1::RemoteStart& start) {
  if (start.version() != Version())
    return absl::InvalidArgumentError(
        absl::StrCat("this host has ptlaunch ", Version(), ", not ", start.version()));
  if (chdir(start.folder().c_str()) != 0)
    return absl::ErrnoToStatus(errno, absl::StrCat("cannot enter the folder ", start.folder()));
  setenv("PWD", start.folder().c_str(), 1);
  for (const auto& pair : start.environment()) setenv(pair.name().c_str(), pair.value().c_str(), 1);
  return absl::OkStatus();
}

}  // namespace ptlaunch::remote
