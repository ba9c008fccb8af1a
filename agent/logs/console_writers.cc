#include "agent/logs/console_writers.h"

#include <unistd.h>

#include <utility>

#include "lib/os/fd.h"

namespace ptlaunch::agent {

ConsoleWriters::ConsoleWriters(std::function<void(int)> on_stdout_error)
    : err_(STDERR_FILENO, nullptr) {
  if (!SameFile(STDOUT_FILENO, STDERR_FILENO))
    out_.emplace(STDOUT_FILENO, std::move(on_stdout_error));
}

ConsoleWriter& ConsoleWriters::For(int fd) { return fd == STDOUT_FILENO && out_ ? *out_ : err_; }

void ConsoleWriters::SetStopping(bool stopping) {
  if (out_) out_->SetStopping(stopping);
  err_.SetStopping(stopping);
}

std::vector<std::string> ConsoleWriters::TakeWarnings() {
  std::vector<std::string> warnings;
  for (const int fd : {STDOUT_FILENO, STDERR_FILENO}) {
    if (auto warning = For(fd).TakeWarning()) warnings.push_back(*std::move(warning));
  }
  return warnings;
}

ConsoleWriter::Pulse ConsoleWriters::pulse() const {
  ConsoleWriter::Pulse both = err_.pulse();
  if (out_) both += out_->pulse();
  return both;
}

void ConsoleWriters::Drain() {
  if (out_) out_->Drain();
  err_.Drain();
}

}  // namespace ptlaunch::agent
