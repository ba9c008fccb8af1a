#include "lib/os/event_loop.h"

#include <asio/executor_work_guard.hpp>
#include <asio/io_context.hpp>
#include <asio/posix/stream_descriptor.hpp>
#include <asio/post.hpp>
#include <asio/steady_timer.hpp>
#include <chrono>
#include <cstdint>
#include <utility>

namespace ptlaunch {

// Asio must not get the hint that one thread runs the loop. With that hint, Asio holds back what a
// task posts until that task returns, and so lets later posts from other threads go first.
EventLoop::EventLoop() : context_(std::make_unique<asio::io_context>()) {
  // Asio opens its descriptors for the first timer or watch, by when none may be left.
  const asio::steady_timer first(*context_);
}

EventLoop::~EventLoop() = default;

void EventLoop::Run() {
  const auto keep_running = asio::make_work_guard(*context_);
  context_->run();
}

void EventLoop::Post(Task task) { asio::post(*context_, std::move(task)); }
void EventLoop::Stop() { context_->stop(); }

struct Timer::State {
  asio::steady_timer timer;
  Task task;
  // Asio cannot recall an expiry that it has already queued, so each one checks that it is current.
  uint64_t serial = 0;
};

Timer::Timer(EventLoop& loop, Task task)
    : state_(std::make_shared<State>(asio::steady_timer(loop.context()), std::move(task))) {}

Timer::~Timer() = default;

void Timer::Start(absl::Duration delay) {
  state_->timer.expires_after(absl::ToChronoNanoseconds(delay));
  state_->timer.async_wait([weak = std::weak_ptr(state_), serial = ++state_->serial](auto) {
    if (const auto state = weak.lock(); state && state->serial == serial) state->task();
  });
}

void Timer::Cancel() { ++state_->serial; }

struct ReadWatch::State {
  asio::posix::stream_descriptor descriptor;
  Task task;
};

ReadWatch::ReadWatch(EventLoop& loop, int fd, Task task)
    : state_(std::make_shared<State>(asio::posix::stream_descriptor(loop.context(), fd),
                                     std::move(task))) {
  Arm(state_);
}

ReadWatch::~ReadWatch() { state_->descriptor.release(); }

void ReadWatch::Arm(const std::shared_ptr<State>& state) {
  state->descriptor.async_wait(asio::posix::stream_descriptor::wait_read, [state](auto) {
    if (state->descriptor.is_open()) state->task();
    if (state->descriptor.is_open()) Arm(state);
  });
}

absl::Duration MonotonicEpoch() {
  return absl::FromChrono(std::chrono::system_clock::now().time_since_epoch()) - MonotonicNow();
}

absl::Duration MonotonicNow() {
  return absl::FromChrono(std::chrono::steady_clock::now().time_since_epoch());
}

}  // namespace ptlaunch
