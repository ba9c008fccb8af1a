#include "lib/failure/json.h"

#include <nlohmann/json.hpp>

#include "launcher/status/views.h"

namespace ptlaunch::control {

std::string RenderJson(Jobs jobs) {
  Json list = Json::array();
  for (const v1::JobStatus& job : jobs) {
    Json nodes = Json::array();
    for (const v1::NodeStatus& node : job.nodes()) {
      nodes.push_back({{"host", node.hostname()},
                       {"state", node.state()},
                       {"nproc", node.nproc()},
                       {"node_rank", node.has_node_rank() ? Json(node.node_rank()) : Json()},
                       {"first_rank", node.has_node_rank() ? Json(node.base_rank()) : Json()},
                       {"silent_ms", node.silent_ms()}});
    }
    Json generations = Json::array();
    for (const v1::Generation& generation : job.history())
      generations.push_back(ToJson(generation));
    const v1::Settings& settings = job.settings();
    list.push_back({{"job_id", settings.job_id()},
                    {"phase", job.phase()},
                    {"waiting_for", job.waiting_for().empty() ? Json() : Json(job.waiting_for())},
                    {"generation", job.generation()},
                    {"world_size", job.world_size()},
                    {"min_nodes", settings.min_nodes()},
                    {"max_nodes", settings.max_nodes()},
                    {"restarts_used", job.restarts_used()},
                    {"max_restarts", settings.max_restarts()},
                    {"nodes", std::move(nodes)},
                    {"hosts", ToJson(job.hosts())},
                    {"checkpoints", ToJson(job.has_checkpoints() ? &job.checkpoints() : nullptr)},
                    {"generations", std::move(generations)}});
    AddTraining(job.has_pace() ? &job.pace() : nullptr, job.stragglers(), list.back());
    AddTime(job.has_timesheet() ? &job.timesheet() : nullptr, list.back());
  }
  return Dump({{"version", 1}, {"jobs", std::move(list)}});
}

}  // namespace ptlaunch::control
