#include "agent/logs/destination.h"

#include <fcntl.h>
#include <sys/stat.h>

#include <cerrno>
#include <climits>
#include <utility>

#include "absl/strings/str_cat.h"
#include "lib/os/fd.h"
#include "lib/text/text.h"

namespace ptlaunch::agent {

absl::StatusOr<Destination> OpenLogFile(const std::string& path,
                                        std::function<void(std::string)> on_error) {
  auto file =
      std::make_shared<Fd>(open(path.c_str(), O_WRONLY | O_CREAT | O_APPEND | O_CLOEXEC, 0666));
  if (!*file) return absl::ErrnoToStatus(errno, absl::StrCat("cannot create ", path));
  return [file, path, on_error = std::move(on_error)](std::string_view data) {
    if (!*file) return;
    if (const absl::Status status = WriteAll(file->get(), data); !status.ok()) {
      file->Reset();
      on_error(Printable(absl::StrCat(path, " ends here: ", status.message())));
    }
  };
}

Destination SharedDestination(int fd) {
  struct stat status{};
  const bool is_pipe = fstat(fd, &status) == 0 && S_ISFIFO(status.st_mode);
  return [fd, is_pipe](std::string_view data) {
    while (!data.empty()) {
      // A pipe keeps a write whole only up to PIPE_BUF, so cut between lines before the kernel
      // does.
      size_t size = data.size();
      if (is_pipe && size > PIPE_BUF) {
        size_t last = data.rfind('\n', PIPE_BUF - 1);
        if (last == std::string_view::npos) last = data.find('\n');
        if (last != std::string_view::npos) size = last + 1;
      }
      if (!WriteAll(fd, data.substr(0, size)).ok()) return;
      data.remove_prefix(size);
    }
  };
}

}  // namespace ptlaunch::agent
