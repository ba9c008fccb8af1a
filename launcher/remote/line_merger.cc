#include "launcher/remote/line_merger.h"

#include <unistd.h>

#include <array>
#include <cerrno>
#include <utility>

namespace ptlaunch::remote {

LineMerger::LineMerger(std::string marker) : marker_(std::move(marker)) {
  thread_ = std::thread([this] { loop_.Run(); });
}

LineMerger::~LineMerger() {
  loop_.Stop();
  thread_.join();
}

void LineMerger::Add(Fd source, int destination, Handler on_marker) {
  loop_.Post(
      [this, pipe = std::move(source), destination, on_marker = std::move(on_marker)]() mutable {
        const int fd = pipe.get();
        Source& added = sources_[fd] = {std::move(pipe), destination, std::move(on_marker)};
        added.watch = std::make_unique<ReadWatch>(loop_, fd, [this, &added] { ReadOnce(added); });
      });
}

void LineMerger::Say(std::string text) {
  loop_.Post([this, text = std::move(text)] { Print(text); });
}

void LineMerger::Print(const std::string& text) {
  writers_.For(STDERR_FILENO).WriteNow("ptlaunch: " + text + "\n");
}

void LineMerger::Drain(Task done) {
  loop_.Post([this, done = std::move(done)]() mutable {
    constexpr int kMostReads = 16;  // Other hosts may still be writing.
    for (auto& [fd, source] : sources_) {
      for (int i = 0; i < kMostReads && source.watch && ReadOnce(source); ++i) {
      }
    }
    done();
  });
}

void LineMerger::Flush(Task done) {
  Drain([this, done = std::move(done)]() mutable {
    for (const std::string& warning : writers_.TakeWarnings()) Print(warning);
    writers_.Drain();
    done();
  });
}

bool LineMerger::ReadOnce(Source& source) {
  constexpr size_t kLongestLine = 16 << 20;
  std::array<char, 64 << 10> buffer;
  const ssize_t size = read(source.pipe.get(), buffer.data(), buffer.size());
  if (size < 0 && errno == EAGAIN) return false;
  std::string& text = source.unfinished;
  size_t whole = text.size();
  if (size > 0) {
    const std::string_view fresh(buffer.data(), size);
    const size_t end = fresh.find_last_of("\r\n");
    whole = end != std::string_view::npos ? whole + end + 1 : whole > kLongestLine ? whole : 0;
    text += fresh;
  }
  for (size_t start = 0;
       (start = std::string_view(text).substr(0, whole).find(marker_)) != std::string::npos;) {
    const size_t end = std::min(text.find('\n', start), whole - 1);
    source.on_marker(text.substr(start + marker_.size(), end - start - marker_.size()));
    text.erase(start, end + 1 - start);
    whole -= end + 1 - start;
  }
  if (whole > 0) writers_.For(source.destination).Write(std::string_view(text).substr(0, whole));
  text.erase(0, whole);
  if (size <= 0) source.watch.reset();
  return size > 0;
}

}  // namespace ptlaunch::remote
