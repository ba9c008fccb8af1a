#include "agent/process/reaper.h"

#include <sys/wait.h>

#include <cerrno>
#include <ranges>
#include <utility>

namespace ptlaunch::agent {

Reaper::Reaper(EventLoop& loop, Scanner scanner) : loop_(loop), scanner_(std::move(scanner)) {}

void Reaper::AddHelper(pid_t pid, std::function<void(int)> on_exit) {
  helpers_[pid] = std::move(on_exit);
  ++helpers_added_;
}

void Reaper::Reap() {
  Exit exit;
  while ((exit.pid = waitpid(-1, &exit.wait_status, WNOHANG)) > 0) {
    ++reaped_;
    auto helper = helpers_.extract(exit.pid);
    if (!helper) {
      exits_.push_back(exit);
    } else if (helper.mapped()) {
      loop_.Post([done = std::move(helper.mapped()), exit] { done(exit.wait_status); });
    }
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
                     added_before = helpers_added_,
                     spared = std::ranges::to<std::vector>(std::views::keys(helpers_))] {
    loop_.Post([this, done, reaped_before, added_before, processes = scanner_(spared)] {
      scanning_ = false;
      // The scan may have taken a new helper for a process of the generation.
      if (helpers_added_ != added_before) return List(waiting_ ? waiting_ : done);
      if (waiting_) Scan();
      done({processes, reaped_ == reaped_before});
    });
  });
}

}  // namespace ptlaunch::agent
