#include "agent/logs/log_file.h"

#include <fcntl.h>

#include <cerrno>
#include <memory>
#include <utility>

#include "absl/strings/str_cat.h"
#include "lib/os/fd.h"
#include "lib/text/text.h"

namespace ptlaunch::agent {

absl::StatusOr<LogFile> OpenLogFile(const std::string& path,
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

}  // namespace ptlaunch::agent
