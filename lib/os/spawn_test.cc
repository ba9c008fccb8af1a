#include "lib/os/spawn.h"

#include <fcntl.h>
#include <sys/wait.h>

#include <cerrno>
#include <csignal>
#include <filesystem>

#include "gtest/gtest.h"

namespace ptlaunch {
namespace {

SpawnOptions Shell(std::string script) {
  return {.path = "/bin/sh", .arguments = {"sh", "-c", std::move(script)}};
}

int WaitFor(const Child& child) {
  int status = 0;
  EXPECT_EQ(waitpid(child.pid, &status, 0), child.pid);
  return status;
}

StartError ErrorOf(const SpawnOptions& options) {
  const auto child = Spawn(options);
  WaitFor(*child);
  return child->ReadStartError().value_or(StartError{"none"});
}

int CountEntries(const char* folder) {
  return static_cast<int>(std::ranges::distance(std::filesystem::directory_iterator(folder)));
}

TEST(Spawn, TheChildHasItsOwnSessionAndLimitAndOutlivesTheCall) {
  SpawnOptions options = Shell("sleep 0.1; exit $(ulimit -n)");
  options.open_files = {42, 42};
  const auto child = Spawn(options);
  ASSERT_TRUE(child.ok());
  EXPECT_EQ(getsid(child->pid), child->pid);
  EXPECT_EQ(WaitFor(*child), W_EXITCODE(42, 0));
  EXPECT_FALSE(child->ReadStartError());
}

TEST(Spawn, AnIgnoredSignalIsNotInherited) {
  signal(SIGUSR1, SIG_IGN);
  EXPECT_EQ(WaitFor(*Spawn(Shell("kill -USR1 $$"))), W_EXITCODE(0, SIGUSR1));
}

TEST(Spawn, ALimitOrBindingThatFailsCostsOnlyAWarning) {
  const auto pipe = MakePipe();
  SpawnOptions options = Shell("exit 7");
  options.stdio[2] = pipe->write.get();
  options.cpus = {8000};
  options.open_files = {2, 1};
  ASSERT_EQ(WaitFor(*Spawn(options)), W_EXITCODE(7, 0));
  std::string said(1024, '\0');
  ASSERT_GT(read(pipe->read.get(), said.data(), said.size()), 0);
  EXPECT_TRUE(said.contains("limit on open files")) << said;
  EXPECT_TRUE(said.contains("bind this process to its CPUs")) << said;
}

TEST(Spawn, AFailedStepIsNamed) {
  SpawnOptions options = Shell("true");
  options.stdio[1] = -1;
  EXPECT_STREQ(ErrorOf(options).step, "set up its streams");
  EXPECT_EQ(ErrorOf(options).error, EBADF);
}

TEST(Spawn, ChildrenThatStartTogetherKeepTheirOrder) {
  const std::vector<SpawnOptions> options = {
      Shell("exit 3"), {.path = "/absent", .arguments = {"absent"}}, Shell("exit 5")};
  const auto children = SpawnEach(options);
  EXPECT_EQ(WaitFor(*children.at(0)), W_EXITCODE(3, 0));
  EXPECT_EQ(WaitFor(*children.at(1)), W_EXITCODE(127, 0));
  EXPECT_EQ(WaitFor(*children.at(2)), W_EXITCODE(5, 0));
  EXPECT_FALSE(children[0]->ReadStartError());
  EXPECT_TRUE(children[1]->ReadStartError());
}

TEST(Spawn, ManyChildrenCostFewThreadsAndAboutOneDescriptorEach) {
  constexpr int kChildren = 256;
  rlimit before{};
  ASSERT_EQ(getrlimit(RLIMIT_NOFILE, &before), 0);
  const rlimit tight{static_cast<rlim_t>(CountEntries("/proc/self/fd") + (kChildren * 3 / 2)),
                     before.rlim_max};
  ASSERT_EQ(setrlimit(RLIMIT_NOFILE, &tight), 0);
  const auto children = SpawnEach(std::vector(kChildren, Shell("exit 3")));
  ASSERT_EQ(setrlimit(RLIMIT_NOFILE, &before), 0);
  for (const auto& child : children) {
    ASSERT_TRUE(child.ok()) << child.status();
    EXPECT_EQ(WaitFor(*child), W_EXITCODE(3, 0));
  }
  EXPECT_LT(CountEntries("/proc/self/task"), kChildren / 2);
}

TEST(Spawn, DoesNotWaitForExecsThatStall) {
  // While a process holds a write lease on a file, the kernel stalls every exec of that file.
  const std::string program = testing::TempDir() + "/stalled";
  std::filesystem::copy_file("/bin/true", program,
                             std::filesystem::copy_options::overwrite_existing);
  signal(SIGIO, SIG_IGN);
  const Fd leased(open(program.c_str(), O_RDONLY | O_CLOEXEC));
  ASSERT_EQ(fcntl(leased.get(), F_SETLEASE, F_WRLCK), 0);
  const auto children =
      SpawnEach(std::vector(20, SpawnOptions{.path = program, .arguments = {"true"}}));
  for (const auto& child : children) EXPECT_EQ(waitpid(child->pid, nullptr, WNOHANG), 0);
  ASSERT_EQ(fcntl(leased.get(), F_SETLEASE, F_UNLCK), 0);
  for (const auto& child : children) EXPECT_EQ(WaitFor(*child), 0);
}

TEST(Spawn, AFailedExecGivesItsErrno) {
  const StartError error = ErrorOf({.path = "/absent", .arguments = {"absent"}});
  EXPECT_EQ(error.step, nullptr);
  EXPECT_EQ(error.error, ENOENT);
}

}  // namespace
}  // namespace ptlaunch
