#include "agent/process/reaper.h"

#include <sys/wait.h>

#include <cerrno>
#include <utility>

namespace ptlaunch::agent {

Reaper::Reaper(EventLoop& loop, Scanner scanner) : loop_(loop), scanner_(std::move(scanner)) {}

void Reaper::Reap() {
  Exit exit;
  while ((exit.pid = waitpid(-1, &exit.wait_status, WNOHANG)) > 0) {
    ++reaped_;
    if (helpers_.erase(exit.pid) == 0) exits_.push_back(exit);
  }
  childless_ = exit.pid < 0 && errno == ECHILD;
}

std::vector<Reaper::Exit> Reaper::TakeExits() { return std::exchange(exits_, {}); }

void Reaper::List(std::function<void(Listing)> done) {
  waiting_ = std::move(done);
  if (!scanning_) Scan();
}

void Reaper::Scan() {
  scanning_ = true;
  scan_thread_.Post([this, done = std::exchange(waiting_, nullptr), reaped_before = reaped_,
                     spared = std::vector(helpers_.begin(), helpers_.end())] {
    loop_.Post([this, done, reaped_before, processes = scanner_(spared)] {
      scanning_ = false;
      if (waiting_) Scan();
      done({processes, reaped_ == reaped_before});
    });
  });
}

}  // namespace ptlaunch::agent
