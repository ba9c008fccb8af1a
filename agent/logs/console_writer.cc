#include "agent/logs/console_writer.h"

#include <sys/stat.h>

#include <cerrno>
#include <chrono>
#include <climits>
#include <utility>

#include "absl/strings/str_cat.h"
#include "lib/os/fd.h"

namespace ptlaunch::agent {
namespace {

constexpr size_t kBacklog = 256 << 10;
constexpr size_t kBacklogWhileStopping = 64 << 20;
// Past that size, a reader that makes room within this time still loses nothing.
constexpr std::chrono::milliseconds kPatienceWhileStopping(50);
constexpr size_t kLargestPiece = 64 << 10;

// The whole lines at the start of `data` that fit into `size` bytes, or else the first line.
std::string_view FirstLines(std::string_view data, size_t size) {
  if (data.size() <= size) return data;
  size_t last = data.rfind('\n', size - 1);
  if (last == std::string_view::npos) last = data.find('\n');
  return last == std::string_view::npos ? data : data.substr(0, last + 1);
}

}  // namespace

ConsoleWriter::ConsoleWriter(int fd, std::function<void(int)> on_error)
    : fd_(fd), on_error_(std::move(on_error)), thread_([this] { Run(); }) {}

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
  pulse_.holds_up_workers = true;
  changed_.wait(lock, [this] { return stopping_ || backlog_.size() < kBacklog; });
  pulse_.holds_up_workers = false;
  // Output is left out until the backlog has halved, so that the reader sees a few long gaps and
  // not many short gaps.
  is_leaving_out_ =
      stopping_ && (is_leaving_out_ ? unwritten_ > kBacklogWhileStopping / 2
                                    : !changed_.wait_for(lock, kPatienceWhileStopping, [this] {
                                        return unwritten_ < kBacklogWhileStopping;
                                      }));
  if (!is_leaving_out_) return Append(data);
  left_out_ += data.size();
  if (is_mid_line_) Append("\n");
}

void ConsoleWriter::WriteNow(std::string_view data) {
  const std::scoped_lock lock(mutex_);
  Append(data);
}

void ConsoleWriter::Append(std::string_view data) {
  backlog_ += data;
  unwritten_ += data.size();
  is_mid_line_ = !data.ends_with('\n');
  changed_.notify_all();
}

void ConsoleWriter::SetStopping(bool stopping) {
  const std::scoped_lock lock(mutex_);
  stopping_ = stopping;
  changed_.notify_all();
}

std::optional<std::string> ConsoleWriter::TakeWarning() {
  const std::scoped_lock lock(mutex_);
  if (left_out_ == 0) return std::nullopt;
  return absl::StrCat(
      "warning: the console's reader fell far behind while the workers stopped, so ",
      std::exchange(left_out_, 0), " bytes of their output are missing here");
}

ConsoleWriter::Pulse ConsoleWriter::pulse() const {
  const std::scoped_lock lock(mutex_);
  return {pulse_.holds_up_workers, pulse_.bytes_taken, unwritten_ > 0};
}

void ConsoleWriter::Drain() {
  std::unique_lock lock(mutex_);
  changed_.wait(lock, [this] { return unwritten_ == 0; });
}

void ConsoleWriter::Run() {
  // Other processes may write to the same pipe, and a pipe keeps a write whole only up to PIPE_BUF.
  // So the data is cut between lines before the kernel would cut it within a line.
  struct stat status{};
  const bool is_pipe = fstat(fd_, &status) == 0 && S_ISFIFO(status.st_mode);
  std::string data;  // It and the backlog trade places, so both keep their memory.
  while (true) {
    data.clear();
    if (data.capacity() > 4 * kBacklog) data.shrink_to_fit();
    {
      std::unique_lock lock(mutex_);
      changed_.wait(lock, [this] { return !backlog_.empty() || closing_; });
      if (backlog_.empty()) return;
      data.swap(backlog_);
    }
    changed_.notify_all();
    WriteInPieces(data, is_pipe ? PIPE_BUF : kLargestPiece);
  }
}

void ConsoleWriter::WriteInPieces(std::string_view data, size_t piece_size) {
  while (!data.empty()) {
    const std::string_view piece = FirstLines(data, piece_size);
    if (!WriteAll(fd_, piece).ok() && on_error_) std::exchange(on_error_, nullptr)(errno);
    data.remove_prefix(piece.size());
    const std::scoped_lock lock(mutex_);
    unwritten_ -= piece.size();
    pulse_.bytes_taken += std::ssize(piece);
    if (stopping_ || unwritten_ == 0) changed_.notify_all();
  }
}

}  // namespace ptlaunch::agent
