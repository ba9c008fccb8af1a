// Usage: simulate [partitions] (check | show | record) FIRST_SEED [COUNT]
//
// `check` counts the seeds that break each promise, `show` prints the seeds' transcripts, and
// `record` adds every effect of every core. A refactoring must leave a recording as it was.
// With `partitions`, the seeds are those of partitions.h, which has no recordings.
#include <map>
#include <print>
#include <string>
#include <vector>

#include "tests/protocol/partitions.h"
#include "tests/protocol/simulation.h"

int main(int argc, char** argv) {
  std::vector<std::string> words(argv + 1, argv + argc);
  const bool partitions = std::erase(words, "partitions") > 0;
  const std::string& mode = words.at(0);
  const uint32_t first = std::stoul(words.at(1));
  const uint32_t end = first + (words.size() > 2 ? std::stoul(words[2]) : 1);
  std::map<std::string, std::vector<uint32_t>> broken;
  for (uint32_t seed = first; seed < end; ++seed) {
    const ptlaunch::SimulationResult result = partitions
                                                  ? ptlaunch::SimulatePartitions(seed)
                                                  : ptlaunch::Simulate(seed, mode == "record");
    if (mode != "check") std::print("seed {}\n{}", seed, result.transcript);
    if (!result.violation.empty()) broken[result.violation].push_back(seed);
  }
  for (const auto& [violation, seeds] : broken)
    std::println("{} seeds, from seed {} on: {}", seeds.size(), seeds.front(), violation);
  return broken.empty() ? 0 : 1;
}
