#ifndef PTLAUNCH_TESTS_STANDINS_CUDA_STREAM_H_
#define PTLAUNCH_TESTS_STANDINS_CUDA_STREAM_H_

#include <condition_variable>
#include <cstdint>
#include <deque>
#include <functional>
#include <mutex>

namespace standin {

// A queue of work that a thread runs in order. Streams are never destroyed, because that thread
// may be stuck in a collective for ever.
class Stream {
 public:
  // A point in a stream's queue, which is what a CUDA event records.
  struct Mark {
    bool Reached() const;
    void Wait() const;

    Stream* stream = nullptr;  // Null for an event that was never recorded.
    uint64_t position = 0;
  };

  // For work that may wait. Like a kernel launch, it blocks while the queue is full.
  void Queue(std::function<void()> work);
  // For work that never waits. An idle stream does it at once, which saves a thread.
  void Do(std::function<void()> work);
  // The end of all that has been queued so far.
  Mark End();

 private:
  void Serve();

  std::mutex mutex_;
  std::condition_variable changed_;
  std::deque<std::function<void()>> queue_;
  uint64_t queued_ = 0;
  uint64_t finished_ = 0;
};

}  // namespace standin

#endif  // PTLAUNCH_TESTS_STANDINS_CUDA_STREAM_H_
