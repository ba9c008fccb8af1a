// What a real SLURM 22.05 answered and set.
#include <algorithm>
#include <fstream>
#include <nlohmann/json.hpp>
#include <set>

#include "absl/strings/str_split.h"
#include "gmock/gmock.h"
#include "gtest/gtest.h"
#include "launcher/job/describe_job.h"
#include "launcher/job/platform/host_list.h"
#include "launcher/job/platform/inference.h"

namespace ptlaunch::platform {
namespace {

using nlohmann::json;
using Names = std::vector<std::string>;

json Load(const std::string& name) {
  return json::parse(std::ifstream("tests/data/slurm/" + name));
}

TEST(Slurm, HostListsExpandAsRecorded) {
  json recorded = Load("hostlists.json");
  ASSERT_EQ(recorded.size(), 44);
  // Valid from SLURM 23.11.
  recorded["node[1-2]-ib"] = {"node1-ib", "node2-ib"};
  recorded["node[1-2].example.test"] = {"node1.example.test", "node2.example.test"};
  recorded["r[1-2]n[1-2]x"] = {"r1n1x", "r1n2x", "r2n1x", "r2n2x"};
  // Its quirks.
  recorded["node[1, 2]"] = Names{"node1", "node2"};
  recorded["node[1-"] = recorded["node1-3]"] = json::object();
  recorded["n[1-60000][1-60000]"] = json::object();
  for (const auto& [expression, expected] : recorded.items()) {
    const auto hosts = ExpandHostList(expression);
    ASSERT_EQ(hosts.ok(), !expected.is_object()) << expression;
    EXPECT_EQ(hosts.value_or(Names()), hosts.ok() ? expected.get<Names>() : Names()) << expression;
  }
}

struct Task {
  Job job;
  std::vector<int> srun_nodes;
};

Task Describe(const json& variables) {
  Machine machine{.environment = variables.get<StringMap>()};
  FlagValues values;
  FlagReader flags(values);
  Inference inference = Infer(flags, machine, false);
  values = inference.overrides;
  values.merge(inference.defaults);
  machine.arrangement = inference.arrangement;
  Task task{DescribeJob(flags, {}, {"train.py"}, machine), inference.srun_nodes};
  EXPECT_TRUE(flags.status().ok()) << flags.status();
  return task;
}

TEST(Slurm, EveryRecordedLaunchMakesOneJob) {
  const json launches = Load("slurm-env.json");
  ASSERT_EQ(launches.size(), 18);
  std::set<int> ports;
  for (const auto& [command, tasks] : launches.items()) {
    SCOPED_TRACE(command);
    const Task first = Describe(tasks[0]);
    if (!command.contains("srun")) {
      EXPECT_EQ(first.srun_nodes, command.contains(" : ") ? (std::vector{1, 2}) : std::vector{3});
      continue;
    }
    const Rendezvous& shared = first.job.rendezvous;
    EXPECT_TRUE(ports.insert(shared.endpoint.port).second);
    Names hosts;
    std::set<int> order;
    std::set<std::string> nodes;
    std::set<std::pair<std::string, std::string>> devices;
    for (const json& variables : tasks)
      nodes.insert(variables["SLURMD_NODENAME"].get<std::string>());
    for (const json& variables : tasks) {
      const Job job = Describe(variables).job;
      const std::string node = variables["SLURMD_NODENAME"];
      const Names visible =
          absl::StrSplit(variables.value("CUDA_VISIBLE_DEVICES", ""), ',', absl::SkipEmpty());
      EXPECT_EQ(job.rendezvous.job_id, shared.job_id);
      EXPECT_EQ(job.rendezvous.endpoint.ToString(), shared.endpoint.ToString());
      EXPECT_EQ(job.rendezvous.min_nodes, tasks.size());
      EXPECT_TRUE(order.insert(job.rendezvous.node_rank).second);
      if (job.rendezvous.is_host == true) hosts.push_back(node);
      if (tasks.size() == nodes.size()) {
        EXPECT_EQ(job.nproc, std::max<size_t>(visible.size(), 1));
        continue;
      }
      EXPECT_EQ(job.nproc, 1);
      const int local_rank = job.task_local_rank.value();
      EXPECT_TRUE(
          devices
              .emplace(node, visible.empty() ? std::to_string(local_rank) : visible.at(local_rank))
              .second);
    }
    EXPECT_THAT(hosts, testing::ElementsAre(shared.endpoint.host));
  }
}

}  // namespace
}  // namespace ptlaunch::platform
