#include "tests/standins/cuda/stream.h"

#include <thread>
#include <utility>

namespace standin {
namespace {

constexpr size_t kQueueDepth = 1024;

}  // namespace

bool Stream::Mark::Reached() const {
  if (stream == nullptr) return true;
  const std::scoped_lock lock(stream->mutex_);
  return stream->finished_ >= position;
}

void Stream::Mark::Wait() const {
  if (stream == nullptr) return;
  std::unique_lock lock(stream->mutex_);
  stream->changed_.wait(lock, [this] { return stream->finished_ >= position; });
}

void Stream::Queue(std::function<void()> work) {
  std::unique_lock lock(mutex_);
  changed_.wait(lock, [this] { return queue_.size() < kQueueDepth; });
  queue_.push_back(std::move(work));
  if (queued_++ == 0) std::thread(&Stream::Serve, this).detach();
  changed_.notify_all();
}

void Stream::Do(std::function<void()> work) {
  if (End().Reached()) return work();
  Queue(std::move(work));
}

Stream::Mark Stream::End() {
  const std::scoped_lock lock(mutex_);
  return {this, queued_};
}

void Stream::Serve() {
  for (std::unique_lock lock(mutex_);;) {
    changed_.wait(lock, [this] { return !queue_.empty(); });
    const std::function<void()> work = std::move(queue_.front());
    queue_.pop_front();
    lock.unlock();
    work();
    lock.lock();
    ++finished_;
    changed_.notify_all();
  }
}

}  // namespace standin
