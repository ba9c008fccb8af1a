// From the words that a user types to a job, or to the message that refuses them.
#include "launcher/job/describe_job.h"

#include <csignal>
#include <string>
#include <vector>

#include "absl/strings/str_join.h"
#include "absl/strings/str_split.h"
#include "gmock/gmock.h"
#include "gtest/gtest.h"
#include "launcher/flags/command_line.h"

namespace ptlaunch {
namespace {

using ::testing::ElementsAre;
using ::testing::HasSubstr;

struct Described {
  Job job;
  std::string error;
  std::string warnings;
};

Described Describe(std::string_view command, const StringMap& environment = {}) {
  const std::vector<std::string> words = absl::StrSplit(command, ' ', absl::SkipEmpty());
  const auto line = ParseCommandLine(words, environment);
  if (!line.ok()) return {.error = std::string(line.status().message())};
  FlagReader flags(line->flags);
  const Machine machine{.environment = environment, .cpu_count = 6, .fresh_uuid = "uuid"};
  Job job = DescribeJob(flags, {}, line->program, machine);
  return {job, std::string(flags.status().message()), absl::StrJoin(flags.warnings(), "\n")};
}

Job Valid(std::string_view command, const StringMap& environment = {}) {
  const Described described = Describe(command, environment);
  EXPECT_EQ(described.error, "") << command;
  return described.job;
}

TEST(DescribeJob, TakesEverySpellingOfAFlag) {
  for (const std::string flag : {"--nproc-per-node 3", "--nproc_per_node=3", "--nproc-per 3",
                                 "--np=3", "run --nproc-per-node 2 --nproc-per-node 3"}) {
    EXPECT_EQ(Valid(flag + " s.py").nproc, 3);
  }
  for (const std::string flag : {"-r3", "-r 3", "-r=3", "--redirect=3"}) {
    EXPECT_EQ(Valid(flag + " s.py").logging.redirects.every_rank, 3);
  }
  EXPECT_EQ(Valid("--role= s.py").role, "");
  EXPECT_EQ(Valid("--role=[a,b] s.py").role, "[a,b]");
  EXPECT_EQ(Valid("--role=--tee s.py").role, "--tee");
  EXPECT_EQ(Valid("--nproc-per-node cpu s.py").nproc, 6);
}

TEST(DescribeJob, OurFlagsTakeNoPrefixFromTorchrun) {
  EXPECT_EQ(Valid("--log- here s.py").logging.folder, "here");
  for (const Flag& ours : AllFlags()) {
    for (const Flag& theirs : AllFlags()) {
      if (ours.from_torchrun() || !theirs.from_torchrun()) continue;
      EXPECT_FALSE(theirs.name.starts_with(ours.name)) << ours.name;
    }
  }
}

TEST(DescribeJob, FlagsEndAtTheScript) {
  const StringMap cases = {
      {"s.py --nnodes 2 -h", "python -u s.py --nnodes 2 -h"},
      {"-- s.py -- x", "python -u s.py -- x"},
      {"s.py -- x -- y", "python -u s.py x -- y"},
      {"run run", "python -u run"},
      {"-m pkg.mod x", "python -u -m pkg.mod x"},
      {"--no-python prog x", "prog x"},
      {"--run-path --no-python s.py", "python -u s.py"},
  };
  for (const auto& [command, expected] : cases) {
    EXPECT_EQ(absl::StrJoin(Valid(command).program.arguments, " "), expected);
  }
}

TEST(DescribeJob, AFlagBeatsItsVariable) {
  const StringMap environment = {{"PET_NPROC_PER_NODE", "4"},
                                 {"PET_NO_PYTHON", "2"},
                                 {"PET_STANDALONE", ""},
                                 {"PET_NUMA_BINDING", "junk"},
                                 {"PTLAUNCH_STORE", "worker"}};
  EXPECT_EQ(Valid("prog", environment).nproc, 4);
  EXPECT_EQ(Valid("--nproc-per-node 2 prog", environment).nproc, 2);
  EXPECT_THAT(Valid("prog", environment).program.arguments, ElementsAre("prog"));
  EXPECT_TRUE(Valid("prog", environment).worker_store);
  EXPECT_THAT(Describe("s.py", {{"PET_MAX_RESTARTS", ""}}).error,
              HasSubstr("PET_MAX_RESTARTS='': expected"));
}

TEST(DescribeJob, FindsTheEndpointOfEachMode) {
  const StringMap cases = {
      {"", "127.0.0.1:0"},
      {"--standalone --rdzv-backend etcd --rdzv-endpoint a:1 --master-port 5", "127.0.0.1:0"},
      {"--master-addr gpu --master-port 5", "127.0.0.1:5"},
      {"--rdzv-backend c10d --rdzv-endpoint localhost:0", "127.0.0.1:0"},
      {"--nnodes 2", "127.0.0.1:29500"},
      {"--nnodes 2 --master-addr fd00::1 --master-port 5", "[fd00::1]:5"},
      {"--nnodes 2 --master-addr a --master-port 5 --rdzv-endpoint b:6", "b:6"},
      {"--nnodes 2 --rdzv-backend c10d --master-port 66660", "localhost:29400"},
      {"--nnodes 2 --rdzv-backend c10d --rdzv-endpoint gpu_1.x", "gpu_1.x:29400"},
      {"--nnodes 2 --rdzv-backend c10d --rdzv-endpoint [::1]:7", "[::1]:7"},
      {"--nnodes 2 --rdzv-backend c10d --rdzv-endpoint [::1]", "[::1]:29400"},
      {"--nnodes 2 --rdzv-backend c10d --rdzv-endpoint fd00::1", "[fd00::1]:29400"},
      {"--nnodes 2 --rdzv-backend c10d --rdzv-endpoint fd00::1:7", "[fd00::1]:7"},
  };
  for (const auto& [flags, endpoint] : cases) {
    EXPECT_EQ(Valid(flags + " s.py").rendezvous.endpoint.ToString(), endpoint) << flags;
  }
}

TEST(DescribeJob, NamesTheJobAsTorchrunDoes) {
  EXPECT_EQ(Valid("--rdzv-id mine s.py").rendezvous.job_id, "uuid");
  EXPECT_EQ(Valid("--master-port 5 s.py").rendezvous.job_id, "none");
  EXPECT_EQ(Valid("--nnodes 2 --rdzv-id mine s.py").rendezvous.job_id, "mine");
  EXPECT_EQ(Valid("--nnodes 2 --rdzv-id= s.py").rendezvous.job_id, "uuid");
}

TEST(DescribeJob, ReadsRendezvousSettings) {
  const Described described = Describe(
      "--nnodes 2 --rdzv-backend c10d --rdzv-conf "
      "join_timeout=7,keep_alive_interval=6,keep_alive_max_attempt=1,is_host=False,join_timeot=1 "
      "s.py");
  EXPECT_EQ(described.error, "");
  EXPECT_THAT(described.warnings, HasSubstr("unknown key join_timeot; did you mean join_timeout?"));
  EXPECT_EQ(described.job.timeouts.join, absl::Seconds(7));
  EXPECT_EQ(described.job.timeouts.lease, absl::Seconds(6));
  EXPECT_EQ(described.job.timeouts.heartbeat, absl::Seconds(2));
  EXPECT_EQ(described.job.rendezvous.is_host, false);
  EXPECT_EQ(Valid("--nnodes 1:3 --rdzv-conf timeout=9 s.py").timeouts.join, absl::Seconds(9));
  EXPECT_EQ(Valid("--nnodes 1:3 s.py").rendezvous.min_nodes, 3);
}

TEST(DescribeJob, ReadsLogAndSignalSettings) {
  const Described described = Describe(
      "-t 0:1,10:2 --duplicate-stdout-filters a,,b,c --signals-to-handle SIGUSR1,SIGNOPE s.py",
      {{"TORCH_ELASTIC_SHUTDOWN_TIMEOUT", "4"}});
  const Job& job = described.job;
  EXPECT_TRUE(job.logging.tee.Has(10, Stream::kStderr));
  EXPECT_FALSE(job.logging.tee.Has(10, Stream::kStdout));
  EXPECT_FALSE(job.logging.tee.Has(1, Stream::kStdout));
  EXPECT_THAT(job.logging.stdout_filters, ElementsAre("a,b", "c"));
  EXPECT_THAT(job.stop_signals, ElementsAre(SIGUSR1));
  EXPECT_THAT(job.forwarded_signals, ElementsAre(SIGUSR2));
  EXPECT_THAT(described.warnings, HasSubstr("ignoring SIGNOPE"));
  EXPECT_EQ(job.timeouts.grace, absl::Seconds(4));
}

TEST(DescribeJob, RefusesWithTheCause) {
  const StringMap cases = {
      {"", "no script to run"},
      {"--nodes 2 s.py", "unknown flag --nodes; did you mean --nnodes?"},
      {"-x s.py", "unknown flag -x"},
      {"--master 1 s.py", "--master could mean --master-addr or --master-port"},
      {"--nnodes --standalone s.py", "--nnodes needs a value"},
      {"--standalone=1 s.py", "--standalone takes no value"},
      {"--nnodes 3:2 s.py", "--nnodes 3:2: expected N or MIN:MAX"},
      {"--nproc-per-node 0 s.py", "--nproc-per-node 0: expected"},
      {"--max-restarts -1 s.py", "--max-restarts -1: expected"},
      {"--nnodes 2 --node-rank 2 s.py", "--node-rank 2: out of range"},
      {"--nnodes 2 --node-rank -1 s.py", "--node-rank -1: out of range"},
      {"--nnodes 2 --standalone s.py", "--standalone runs one node"},
      {"--nnodes 2 --master-port 0 s.py", "name a port"},
      {"--nnodes 2 --master-port 66660 s.py", "--master-port 66660: expected"},
      {"--nnodes 2 --master-addr a:5 s.py", "--master-addr a:5: expected a host"},
      {"--rdzv-endpoint a:b s.py", "the port must be a number"},
      {"--rdzv-endpoint :5 s.py", "expected a host"},
      {"--rdzv-backend etcd s.py", "use --rdzv-backend c10d"},
      {"--rdzv-conf join_timeout s.py", "expected KEY=VALUE"},
      {"--rdzv-conf join_timeout=nan s.py", "join_timeout must be a number of seconds"},
      {"--logs-specs mine s.py", "use --log-dir"},
      {"--tee 4 s.py", "--tee 4: expected"},
      {"--local-ranks-filter a s.py", "expected local ranks"},
      {"-m --no-python s.py", "cannot go with --no-python"},
      {"--store x s.py", "expected one of launcher, worker"},
      {"--nproc-per-node many s.py", "expected a number, auto, gpu or cpu"},
      {"--nproc-per-node gpu s.py", "NVML finds no GPU"},
      {"--nproc-per-node 4 --tp 3 s.py", "sizes that fit: 1, 2, 4"},
      {"--nnodes 2 --tp 4 --tp-mode 2.5d s.py", "needs --tp-depth"},
      {"--tp 1.5 s.py", "--tp 1.5: expected a whole number"},
      {"--mics-hierarchical s.py", "needs --mics-shard-size"},
      {"--json s.py", "--json is for ptlaunch plan"},
      {"--config a --config b s.py", "--config is given twice"},
      {"--nnodes 1000000 --nproc-per-node 100 s.py", "over the limit"},
  };
  for (const auto& [command, message] : cases) {
    EXPECT_THAT(Describe(command).error, HasSubstr(message)) << command;
  }
}

}  // namespace
}  // namespace ptlaunch
