#include "agent/process/preloader.h"

#include <fcntl.h>
#include <sys/socket.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <csignal>
#include <cstring>
#include <ranges>
#include <span>
#include <utility>

#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_split.h"
#include "absl/strings/strip.h"
#include "lib/os/shortage.h"

namespace ptlaunch::agent {
namespace {

constexpr absl::Duration kForkPatience = absl::Seconds(20);
constexpr absl::Duration kFullSocketPause = absl::Milliseconds(1);
constexpr absl::Duration kImportPatience = absl::Minutes(10);
// Workers can import a learnt module themselves, so a restart does not wait long for it.
constexpr absl::Duration kLessonPatience = absl::Minutes(1);
constexpr size_t kMostLessons = 8;
constexpr size_t kLargestLesson = 128 << 10;
// The interpreter and -u.
constexpr size_t kInterpreterWords = 2;

absl::Duration ImportPatience(const Timeouts& timeouts) {
  const bool has_startup_timeout =
      timeouts.hang != absl::ZeroDuration() && timeouts.startup > absl::ZeroDuration();
  return has_startup_timeout ? std::min(timeouts.startup, kImportPatience) : kImportPatience;
}

bool SendPacket(int socket, std::string& data, std::span<const int> attached) {
  iovec part{data.data(), data.size()};
  msghdr message{.msg_iov = &part, .msg_iovlen = 1};
  alignas(cmsghdr) std::array<char, CMSG_SPACE(3 * sizeof(int))> control{};
  message.msg_control = control.data();
  message.msg_controllen = CMSG_SPACE(attached.size_bytes());
  cmsghdr* header = CMSG_FIRSTHDR(&message);
  header->cmsg_level = SOL_SOCKET;
  header->cmsg_type = SCM_RIGHTS;
  header->cmsg_len = CMSG_LEN(attached.size_bytes());
  std::memcpy(CMSG_DATA(header), attached.data(), attached.size_bytes());
  return sendmsg(socket, &message, MSG_NOSIGNAL | MSG_DONTWAIT) >= 0;
}

}  // namespace

Preloader::Preloader(EventLoop& loop, const Job& job, Reaper& reaper, rlimit open_files,
                     std::function<void(std::string)> say)
    : loop_(loop),
      job_(job),
      reaper_(reaper),
      open_files_(open_files),
      import_patience_(ImportPatience(job.timeouts)),
      say_(std::move(say)),
      flush_again_(loop, [this] { Flush(); }),
      deadline_(loop, [this] { OnDeadline(); }),
      slow_notice_(loop, [this] {
        if (pid_ != 0 && !ready_ && lessons_.empty())
          say_("still waiting for the imports of --preload");
      }) {
  if (!job.program.preload) return;
  slow_notice_.Start(absl::Seconds(30));
  deadline_.Start(import_patience_);
  Start();
}

void Preloader::Start() {
  std::array<int, 2> ends{-1, -1};
  socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, ends.data());
  socket_.Reset(ends[0]);
  const Fd other(ends[1]);
  SpawnOptions options{.path = job_.program.path,
                       .arguments = job_.program.arguments,
                       .stdio = {other.get(), STDOUT_FILENO, STDERR_FILENO},
                       .open_files = open_files_};
  const char* mode = !job_.program.learns_imports ? "listed"
                     : lessons_.empty() || done_  ? "auto"
                                                  : "auto-gently";
  options.arguments.insert(
      options.arguments.begin() + kInterpreterWords,
      {job_.support_folder + "/boot/ptlaunch_preload.py", mode,
       absl::StrJoin(*job_.program.preload, ","), absl::StrJoin(left_out_, ",")});
  for (const auto& [name, value] : job_.environment)
    options.environment.push_back(absl::StrCat(name, "=", value));
  const auto child = socket_ ? Spawn(options) : SystemError(errno, "cannot make a socket");
  if (!child.ok()) {
    GiveUp(std::string(child.status().message()));
    return;
  }
  pid_ = child->pid;
  reaper_.AddHelper(pid_);
  watch_.emplace(loop_, socket_.get(), [this] { Receive(); });
}

void Preloader::Fork(std::vector<SpawnOptions> workers, Done done) {
  if (pid_ == 0) return done({});
  is_cancelled_ = false;
  workers_ = std::move(workers);
  done_ = std::move(done);
  if (ready_) return SendRequest();
  if (lessons_.empty()) return;
  Send("hurry");
  deadline_.Start(lessons_sent_ > 0 ? kLessonPatience : import_patience_);
}

void Preloader::Learn(const std::string& lesson) {
  if (pid_ == 0 || !job_.program.learns_imports || lesson.empty() ||
      lesson.size() > kLargestLesson || lessons_.size() == kMostLessons ||
      std::ranges::contains(lessons_, lesson))
    return;
  lessons_.push_back(lesson);
  if (ready_ && !done_) OnReady();
}

// Each lesson gets a "ready" of its own. Without a request, a lesson may take any time.
void Preloader::OnReady() {
  importing_.clear();
  deadline_.Cancel();
  ready_ = lessons_sent_ == lessons_.size();
  if (!ready_) Send("lesson " + lessons_[lessons_sent_++]);
  if (done_) Fork(std::move(workers_), std::exchange(done_, nullptr));
}

// A process that cannot take the packet is about to be found dead, or to miss a deadline.
void Preloader::Send(std::string_view packet) {
  std::ignore = send(socket_.get(), packet.data(), packet.size(), MSG_NOSIGNAL | MSG_DONTWAIT);
}

bool Preloader::Cancel() {
  is_cancelled_ = ready_;
  if (ready_) return false;
  done_ = nullptr;
  return true;
}

void Preloader::SendRequest() {
  constexpr std::string_view kSeparator("\0", 1);
  auto gate = MakePipe();
  if (!gate.ok()) return GiveUp(std::string(gate.status().message()));
  gate_ = *std::move(gate);
  fcntl(gate_.read.get(), F_SETFL, 0);
  for (const SpawnOptions& worker : workers_) {
    std::vector<std::string> fields = {absl::StrJoin(worker.cpus, " "),
                                       absl::StrCat(worker.arguments.size() - kInterpreterWords)};
    fields.insert(fields.end(), worker.arguments.begin() + kInterpreterWords,
                  worker.arguments.end());
    // Only what the preloaded process lacks, so that a packet stays small.
    for (const std::string& variable : worker.environment) {
      const auto [name, value] = std::pair<std::string_view, std::string_view>(
          absl::StrSplit(variable, absl::MaxSplits('=', 1)));
      if (const auto shared = job_.environment.find(name);
          shared == job_.environment.end() || shared->second != value)
        fields.push_back(variable);
    }
    unsent_.push_back(absl::StrJoin(fields, kSeparator));
  }
  unsent_.emplace_back("go");
  deadline_.Start(kForkPatience);
  Flush();
}

void Preloader::Flush() {
  for (; !unsent_.empty(); unsent_.pop_front()) {
    const size_t index = workers_.size() + 1 - unsent_.size();
    const int gate = gate_.read.get();
    const auto attached =
        index < workers_.size() ? std::span<const int>(workers_[index].stdio) : std::span(&gate, 1);
    if (SendPacket(socket_.get(), unsent_.front(), attached)) continue;
    if (errno == EAGAIN) return flush_again_.Start(kFullSocketPause);
    return GiveUp("the preloaded process takes no request");
  }
}

void Preloader::Receive() {
  std::array<char, 64 << 10> buffer;
  const ssize_t size = recv(socket_.get(), buffer.data(), buffer.size(), MSG_DONTWAIT);
  // A process that exits with a packet unread causes one ECONNRESET, before its last packets.
  if (size < 0 && (errno == EAGAIN || errno == ECONNRESET)) return;
  if (size <= 0)
    return importing_.empty() ? GiveUp("the preloaded process died")
                              : LeaveOut("ended the process");
  std::string_view text(buffer.data(), size);
  if (absl::ConsumePrefix(&text, "unsafe ")) return LeaveOut(text);
  if (absl::ConsumePrefix(&text, "importing ")) {
    importing_ = text;
    return;
  }
  if (text == "ready") return OnReady();
  if (text == "stale") {
    lessons_.clear();
    deadline_.Start(import_patience_);
    StartAgain();
    if (is_cancelled_ && done_) std::exchange(done_, nullptr)({});
    return;
  }
  if (absl::ConsumePrefix(&text, "failed ")) return GiveUp(Printable(text));
  TakePids(text);
}

void Preloader::TakePids(std::string_view text) {
  std::vector<pid_t> pids;
  for (const std::string_view word : absl::StrSplit(text, ' ')) {
    if (pid_t pid = 0; absl::SimpleAtoi(word, &pid)) pids.push_back(pid);
  }
  if (!done_ || pids.size() != workers_.size())
    return GiveUp("the preloaded process gave a wrong answer");
  deadline_.Cancel();
  WriteAll(gate_.write.get(), std::string(pids.size(), 'g')).IgnoreError();
  gate_ = {};
  std::exchange(done_, nullptr)(std::move(pids));
}

// An import cannot be undone, so the other modules are imported again in a new process.
void Preloader::LeaveOut(std::string_view what_it_did) {
  say_(Printable(absl::StrCat("warning: --preload leaves out ", importing_,
                              ", because importing it ", what_it_did)));
  left_out_.push_back(std::exchange(importing_, ""));
  if (lessons_sent_ > 0) deadline_.Start(import_patience_);
  StartAgain();
}

void Preloader::StartAgain() {
  Kill();
  ready_ = false;
  lessons_sent_ = 0;
  unsent_.clear();
  flush_again_.Cancel();
  Start();
}

void Preloader::OnDeadline() {
  if (lessons_sent_ > 0 && !importing_.empty()) {
    // The other learnt imports may be slow too, so the workers start without any of them.
    lessons_.clear();
    return LeaveOut("has held up a restart for a minute");
  }
  GiveUp(ready_ ? "the preloaded process does not answer" : StuckImport());
}

std::string Preloader::StuckImport() const {
  return importing_.empty() ? "the imports do not end"
                            : absl::StrCat("importing ", Printable(importing_), " does not end");
}

void Preloader::Kill() {
  if (pid_ != 0) kill(-pid_, SIGKILL);
  pid_ = 0;
  watch_.reset();
  socket_.Reset();
  gate_ = {};
}

void Preloader::GiveUp(const std::string& reason) {
  say_(absl::StrCat("warning: starting workers without --preload, because ", reason));
  Kill();
  deadline_.Cancel();
  flush_again_.Cancel();
  if (done_) std::exchange(done_, nullptr)({});
}

}  // namespace ptlaunch::agent
