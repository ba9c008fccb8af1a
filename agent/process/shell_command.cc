#include "agent/process/shell_command.h"

#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

#include <array>
#include <cerrno>
#include <csignal>
#include <string_view>
#include <utility>

#include "absl/strings/ascii.h"
#include "absl/strings/str_cat.h"
#include "lib/os/shortage.h"
#include "lib/os/signals.h"
#include "lib/os/spawn.h"

namespace ptlaunch::agent {
namespace {

constexpr size_t kTail = 300;

std::string DescribeExit(int wait_status) {
  if (WIFSIGNALED(wait_status)) return "was killed by " + SignalName(WTERMSIG(wait_status));
  const int code = WEXITSTATUS(wait_status);
  return code == 0 ? "" : absl::StrCat("exited with code ", code);
}

}  // namespace

ShellCommand::ShellCommand(EventLoop& loop, Reaper& reaper, const Options& options,
                           std::function<void(Result)> done)
    : done_(std::move(done)),
      overdue_{"did not end within " + InSeconds(options.limit)},
      limit_(loop, [this] { Finish(overdue_); }) {
  const absl::Status status = Start(loop, reaper, options);
  if (!status.ok()) overdue_ = {absl::StrCat("could not be started: ", status.message()), false};
  limit_.Start(status.ok() ? options.limit : absl::ZeroDuration());
}

absl::Status ShellCommand::Start(EventLoop& loop, Reaper& reaper, const Options& options) {
  // A file takes input of any size at once, even if the command never reads it.
  const Fd input(static_cast<int>(syscall(SYS_memfd_create, "ptlaunch-input", /*MFD_CLOEXEC=*/1)));
  if (!input) return SystemError(errno, "cannot make a file in memory");
  if (absl::Status status = WriteAll(input.get(), options.input); !status.ok()) return status;
  lseek(input.get(), 0, SEEK_SET);
  auto output = MakePipe();
  if (!output.ok()) return output.status();
  SpawnOptions spawn{.path = "/bin/sh",
                     .arguments = {"sh", "-c", options.text},
                     .stdio = {input.get(), output->write.get(), output->write.get()}};
  for (const auto& [name, value] : options.environment)
    spawn.environment.push_back(absl::StrCat(name, "=", value));
  const auto child = Spawn(spawn);
  if (!child.ok()) return child.status();
  pid_ = child->pid;
  reaper.AddHelper(pid_, [weak = std::weak_ptr(self_)](int wait_status) {
    if (const auto self = weak.lock()) (*self)->Finish({DescribeExit(wait_status)});
  });
  output_ = std::move(output->read);
  watch_.emplace(loop, output_.get(), [this] { ReadOutput(); });
  return absl::OkStatus();
}

void ShellCommand::ReadOutput() {
  std::array<char, 65536> buffer;
  const ssize_t size = read(output_.get(), buffer.data(), buffer.size());
  if (size == 0) return watch_.reset();
  if (size > 0) tail_.append(buffer.data(), size);
  if (tail_.size() > kTail) tail_.erase(0, tail_.size() - kTail);
}

void ShellCommand::Finish(Result result) {
  if (!done_) return;
  Kill();
  limit_.Cancel();
  if (watch_) ReadOutput();
  watch_.reset();
  std::string_view line = absl::StripTrailingAsciiWhitespace(tail_);
  line.remove_prefix(line.rfind('\n') + 1);
  if (!result.problem.empty() && !line.empty()) absl::StrAppend(&result.problem, ": ", line);
  std::exchange(done_, nullptr)(std::move(result));
}

// What the command has left running would be taken for a process of the generation.
void ShellCommand::Kill() {
  if (pid_ != 0) kill(-std::exchange(pid_, 0), SIGKILL);
}

}  // namespace ptlaunch::agent
