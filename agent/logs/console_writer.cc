#include "agent/logs/console_writer.h"

#include <sys/stat.h>

#include <climits>
#include <utility>

#include "lib/os/fd.h"

namespace ptlaunch::agent {
namespace {

constexpr size_t kBacklog = 256 << 10;
constexpr size_t kBacklogWhileStopping = 64 << 20;

// Other processes may write to the same pipe, and it keeps a write whole only up to PIPE_BUF. So
// cut between lines before the kernel cuts within one.
void WriteToPipe(int fd, std::string_view data) {
  while (!data.empty()) {
    size_t size = data.size();
    if (size > PIPE_BUF) {
      size_t last = data.rfind('\n', PIPE_BUF - 1);
      if (last == std::string_view::npos) last = data.find('\n');
      if (last != std::string_view::npos) size = last + 1;
    }
    if (!WriteAll(fd, data.substr(0, size)).ok()) return;
    data.remove_prefix(size);
  }
}

}  // namespace

ConsoleWriter::ConsoleWriter(int fd) : fd_(fd), thread_([this] { Run(); }) {}

ConsoleWriter::~ConsoleWriter() {
  {
    const std::scoped_lock lock(mutex_);
    closing_ = true;
  }
  changed_.notify_all();
  thread_.join();
}

void ConsoleWriter::Write(std::string_view data) {
  std::unique_lock lock(mutex_);
  changed_.wait(
      lock, [this] { return backlog_.size() < (stopping_ ? kBacklogWhileStopping : kBacklog); });
  backlog_ += data;
  changed_.notify_all();
}

void ConsoleWriter::SetStopping(bool stopping) {
  const std::scoped_lock lock(mutex_);
  stopping_ = stopping;
  changed_.notify_all();
}

void ConsoleWriter::Drain() {
  std::unique_lock lock(mutex_);
  changed_.wait(lock, [this] { return backlog_.empty() && !writing_; });
}

void ConsoleWriter::Run() {
  struct stat status{};
  const bool is_pipe = fstat(fd_, &status) == 0 && S_ISFIFO(status.st_mode);
  std::string data;  // It and the backlog trade places, so both keep their memory.
  std::unique_lock lock(mutex_);
  while (true) {
    changed_.wait(lock, [this] { return !backlog_.empty() || closing_; });
    if (backlog_.empty()) return;
    data.clear();
    if (data.capacity() > 4 * kBacklog) data.shrink_to_fit();
    data.swap(backlog_);
    writing_ = true;
    changed_.notify_all();
    lock.unlock();
    if (is_pipe) {
      WriteToPipe(fd_, data);
    } else {
      WriteAll(fd_, data).IgnoreError();
    }
    lock.lock();
    writing_ = false;
    changed_.notify_all();
  }
}

}  // namespace ptlaunch::agent
