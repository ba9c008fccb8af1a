#include "agent/logs/capture.h"

#include <fcntl.h>
#include <sys/ioctl.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <string_view>
#include <utility>

#include "agent/logs/torch_lines.h"

namespace ptlaunch::agent {
namespace {

constexpr size_t kTailSize = 8 << 10;
constexpr absl::Duration kRest = absl::Milliseconds(4);
constexpr size_t kLargeRead = 32 << 10;
constexpr int kFloodReads = 100;
constexpr int kRestingPipeSize = 256 << 10;

std::string_view Last(std::string_view text, size_t size) {
  return text.substr(text.size() - std::min(text.size(), size));
}

}  // namespace

Capture::Capture(EventLoop& loop, Fd source, Route route)
    : loop_(loop),
      source_(std::move(source)),
      route_(std::move(route)),
      console_line_(route_.prefix.value_or("")),
      filtered_line_(route_.prefix.value_or("")),
      show_unfinished_(loop, [this] { ShowUnfinished(); }),
      rest_(loop, [this] { Watch(); }) {
  Watch();
}

void Capture::Watch() {
  watch_.emplace(loop_, source_.get(), [this] {
    const size_t size = ReadOnce();
    if (size > 0 && IsFlooding() && size < kLargeRead) Rest();
  });
}

bool Capture::IsFlooding() {
  const absl::Duration now = MonotonicNow();
  if (now - std::exchange(last_read_, now) > 2 * kRest) reads_in_a_row_ = 0;
  return ++reads_in_a_row_ > kFloodReads;
}

// Lets lines gather in the pipe, which saves a wake-up for each.
void Capture::Rest() {
  // Unprefixed output keeps its order among ranks, and a pseudo-terminal holds too little.
  if (route_.console != nullptr && (!route_.prefix || route_.console->terminal())) return;
  if (!enlarged_ && fcntl(source_.get(), F_SETPIPE_SZ, kRestingPipeSize) < 0) return;
  enlarged_ = true;
  watch_.reset();
  rest_.Start(kRest);
}

void Capture::CopyWindowSize(int terminal) const {
  winsize size{};
  if (ioctl(terminal, TIOCGWINSZ, &size) != 0) return;
  if (size.ws_col > console_line_.prefix().size()) size.ws_col -= console_line_.prefix().size();
  ioctl(source_.get(), TIOCSWINSZ, &size);
}

size_t Capture::ReadOnce() {
  std::array<char, 64 << 10> buffer;  // A whole pipe.
  const ssize_t size = read(source_.get(), buffer.data(), buffer.size());
  if (size <= 0) {
    if (size == 0 || errno != EAGAIN) watch_.reset();
    return 0;
  }
  const std::string_view data(buffer.data(), size);
  Examine(data);
  if (route_.fresh_prefix) {
    console_line_.set_prefix(route_.fresh_prefix());
    filtered_line_.set_prefix(console_line_.prefix());
  }

  if (route_.file) route_.file(data);
  if (route_.filtered_file != nullptr) route_.filtered_file->Write(filtered_line_, data);
  if (route_.console == nullptr) return data.size();
  if (!route_.prefix) {
    WriteUnprefixed(data);
    return data.size();
  }
  route_.console->Write(console_line_, data);
  if (console_line_.has_unfinished_line() && (!show_scheduled_ || data.contains('\n'))) {
    show_scheduled_ = true;
    show_unfinished_.Start(kUnfinishedLineDelay);
  }
  return data.size();
}

void Capture::WriteUnprefixed(std::string_view data) {
  const absl::Duration now = MonotonicNow();
  if (const std::string_view lines = unprefixed_line_.Take(now, data); !lines.empty())
    route_.console->WriteRaw(lines);
  if (const auto deadline = unprefixed_line_.deadline()) show_unfinished_.Start(*deadline - now);
}

void Capture::ShowUnfinished() {
  if (route_.prefix) {
    show_scheduled_ = false;
    return route_.console->ShowUnfinished(console_line_);
  }
  // This thread may have been waiting for the console, while the rest of the line waited here.
  const auto deadline = unprefixed_line_.deadline();
  ReadOnce();
  if (deadline && deadline == unprefixed_line_.deadline())
    route_.console->WriteRaw(unprefixed_line_.Release());
}

void Capture::Examine(std::string_view data) {
  if (!IsWatchdogOutput(data)) route_.seen->progress = true;
  if (!route_.has_errors) return;
  if (ReportsNcclTimeout(data)) route_.seen->nccl_timeout = true;
  tail_ += data;
  if (tail_.size() <= 2 * kTailSize) return;
  DropCppFrames(tail_);
  tail_.erase(0, tail_.size() - Last(tail_, kTailSize).size());
}

std::string Capture::Tail() {
  // The worker's children may still be writing, so the reads are counted.
  constexpr int kMostReads = 16;
  for (int reads = 0; reads < kMostReads && ReadOnce() > 0;) ++reads;
  DropCppFrames(tail_);
  return std::string(Last(tail_, kTailSize));
}

void Capture::Finish() {
  // A process outside the job may have been given the pipe, and may write to it for ever.
  constexpr size_t kLargestPipe = 1 << 20;
  for (size_t total = 0, size = 1; size > 0 && total <= kLargestPipe; total += size)
    size = ReadOnce();
  if (unprefixed_line_.deadline()) route_.console->WriteRaw(unprefixed_line_.Release());
  if (route_.console != nullptr) route_.console->End(console_line_);
  if (route_.filtered_file != nullptr) route_.filtered_file->End(filtered_line_);
}

}  // namespace ptlaunch::agent
