#include <fstream>
#include <functional>
#include <map>
#include <nlohmann/json.hpp>
#include <set>
#include <string>
#include <vector>

#include "gtest/gtest.h"
#include "lib/topology/fit.h"

namespace ptlaunch::topology {
namespace {

using nlohmann::json;
using Table = std::set<std::vector<int>>;

Table TableOf(const Layout& layout, const std::string& recorded_name) {
  const std::map<std::string, std::string> names = {{"global", "world"}, {"data", "dp"},
                                                    {"tensor", "tp"},    {"pipe", "pp"},
                                                    {"dp-cp", "dp_cp"},  {"tp-pp", "model"}};
  const Group* group =
      layout.Find(names.contains(recorded_name) ? names.at(recorded_name) : recorded_name);
  Table table;
  for (int rank = 0; group != nullptr && rank < layout.world_size(); ++rank)
    table.insert(group->Members(rank));
  return table;
}

// Applies the corrections of the two recorded faults.
json Corrected(json recorded) {
  if (!recorded.contains("upstream_bug")) return recorded;
  if (recorded["groups"].contains("mics_intra_node")) {
    recorded["error"] = "its intra-node groups cross nodes";
  } else {
    recorded["groups"]["sequence_dp"] = {{0, 1, 4, 5, 8, 9, 12, 13}, {2, 3, 6, 7, 10, 11, 14, 15}};
  }
  return recorded;
}

// Returns the number of cases.
size_t Compare(const std::string& file, const std::function<Spec(const json&)>& make_spec) {
  const json cases = json::parse(std::ifstream("tests/data/groups/" + file));
  for (const json& original : cases) {
    const json recorded = Corrected(original);
    const json& input = recorded["input"];
    SCOPED_TRACE(input.dump());
    const int world = input["world"];
    const int nproc = input.value("nproc_per_node", world);
    std::vector<Node> nodes;
    for (int rank = 0; rank < world; rank += nproc)
      nodes.push_back({std::to_string(rank), std::min(nproc, world - rank)});

    const auto layout = Fit(make_spec(input), nodes);
    EXPECT_EQ(layout.has_value(), !recorded.contains("error")) << layout.error_or(Error{}).text;
    if (!layout || recorded.contains("error")) continue;
    for (const auto& [name, table] : recorded["groups"].items()) {
      EXPECT_EQ(TableOf(*layout, name), table.get<Table>()) << name;
    }
    for (int rank = 0; recorded.contains("seeds") && rank < world; ++rank) {
      EXPECT_EQ(layout->DataSeed(), recorded["seeds"]["data"][rank]);
      EXPECT_EQ(layout->TensorSeed(rank), recorded["seeds"]["tensor"][rank]);
    }
    EXPECT_EQ(layout->MicsSpanNodes(nproc), recorded.value("span_nodes", 0));
  }
  return cases.size();
}

TEST(RecordedGroups, ColossalAi) {
  const auto make_spec = [](const json& in) {
    return Spec{.tp = in["tp"],
                .pp = in["pp"],
                .order = std::string(kColossalAiOrder),
                .tp_mode = in["tp_mode"].is_null() ? "" : in["tp_mode"].get<std::string>(),
                .tp_depth = in["depth"].is_null() ? 0 : in["depth"].get<int>(),
                .seed = 1024};
  };
  EXPECT_EQ(Compare("colossalai.json", make_spec), 28U);
}

TEST(RecordedGroups, Megatron) {
  const auto make_spec = [](const json& in) {
    return Spec{
        .tp = in["tp"], .pp = in["pp"], .cp = in["cp"], .ep = in["ep"], .order = in["order"]};
  };
  EXPECT_EQ(Compare("megatron.json", make_spec), 26U);
}

TEST(RecordedGroups, Mics) {
  const auto make_spec = [](const json& in) {
    return Spec{.pp = in["pp"],
                .mics_shard_size = in["shard_size"],
                .mics_hierarchical = in["hierarchical"]};
  };
  EXPECT_EQ(Compare("mics.json", make_spec), 27U);
}

TEST(RecordedGroups, Ktransformers) {
  EXPECT_EQ(Compare("ktransformers.json", [](const json& in) { return Spec{.tp = in["tp"]}; }),
            26U);
}

}  // namespace
}  // namespace ptlaunch::topology
