#include "agent/logs/log_file.h"

#include <fcntl.h>

#include <cerrno>
#include <memory>
#include <utility>

#include "lib/os/fd.h"
#include "lib/os/shortage.h"

namespace ptlaunch::agent {

LogFile OpenLogFile(const std::string& path, int keep_free, std::function<void(int)> on_error) {
  // With O_EXCL, a FIFO that an earlier worker has put there cannot block the call.
  auto file = std::make_shared<Fd>(
      open(path.c_str(), O_WRONLY | O_CREAT | O_EXCL | O_APPEND | O_CLOEXEC, 0666));
  if (!*file || !LeavesFree(file->get(), keep_free)) {
    on_error(*file ? EMFILE : errno);
    return nullptr;
  }
  return [file, on_error = std::move(on_error)](std::string_view data) {
    if (!*file || WriteAll(file->get(), data).ok()) return;
    on_error(errno);
    file->Reset();
  };
}

}  // namespace ptlaunch::agent
