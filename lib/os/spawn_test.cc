#include "lib/os/spawn.h"

#include <sys/wait.h>

#include <cerrno>
#include <csignal>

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

TEST(Spawn, AFailedExecGivesItsErrno) {
  const StartError error = ErrorOf({.path = "/absent", .arguments = {"absent"}});
  EXPECT_EQ(error.step, nullptr);
  EXPECT_EQ(error.error, ENOENT);
}

}  // namespace
}  // namespace ptlaunch
