#include "lib/worker/depot.h"

#include <fcntl.h>
#include <unistd.h>

#include <chrono>
#include <cstdio>
#include <cstdlib>
#include <format>
#include <system_error>
#include <utility>

#include "lib/checkpoint/folder.h"
#include "lib/worker/agent_link.h"
#include "lib/worker/error.h"

namespace ptlaunch::worker {
namespace {

using checkpoint::File;
using Kind = wire::Request::Kind;

class AgentDepot : public Depot {
 public:
  explicit AgentDepot(const Settings& settings) : settings_(settings) {}

  File BeginSave(int64_t step, int64_t size) override {
    auto slot =
        AskAboutCheckpoints(settings_, {.kind = Kind::kBeginSave, .step = step, .size = size}).slot;
    if (!slot) throw Error("this process has no descriptor left for a checkpoint's slot");
    return *std::move(slot);
  }

  void EndSave(int64_t step) override {
    AskAboutCheckpoints(settings_, {.kind = Kind::kEndSave, .step = step});
  }

  std::optional<Found> Find() override {
    CheckpointReply answer = AskAboutCheckpoints(settings_, {.kind = Kind::kRestore});
    if (answer.reply.payloads.empty()) return std::nullopt;
    Found found{.slot = std::move(answer.slot)};
    for (const auto& [place, text] : answer.reply.payloads) {
      const auto field = static_cast<wire::Restored>(place);
      if (field == wire::Restored::kStep) found.step = std::stoll(text);
      if (field == wire::Restored::kFolder) found.folder = text;
      if (field == wire::Restored::kChecksum) found.checksum = std::stoull(text);
    }
    return found;
  }

  void AwaitSave() override { AskAboutCheckpoints(settings_, {.kind = Kind::kAwaitSave}); }

 private:
  const Settings& settings_;
};

void Warn(const std::string& text) {
  std::fputs(("ptlaunch: warning: " + text + "\n").c_str(), stderr);
}

// The same for all ranks of one start of a job, because no step is added until every rank has
// saved. It differs from the id of every start that has added a step to the folder.
uint64_t IdOfThisStart(const checkpoint::Folder& folder) {
  std::string text = folder.Ids();
  for (const char* name : {"TORCHELASTIC_RUN_ID", "TORCHELASTIC_RESTART_COUNT", "MASTER_PORT",
                           "WORLD_SIZE", "SLURM_JOB_ID", "SLURM_STEP_ID", "SLURM_RESTART_COUNT"}) {
    const char* value = std::getenv(name);
    text += std::format("{}\n", value == nullptr ? "" : value);
  }
  return checkpoint::ChecksumOf(text);
}

// Each save goes to disk before it returns. The ranks have no way to agree, so each verifies every
// file of a step, and so comes to the same choice as the others.
class FolderDepot : public Depot {
 public:
  explicit FolderDepot(const Settings& settings)
      : settings_(settings), folder_(settings.checkpoint_dir) {
    if (!has_folder()) return;
    folder_.Withdraw(settings.rank);
    start_ = IdOfThisStart(folder_);
  }

  File BeginSave(int64_t step, int64_t size) override {
    if (last_ && step < last_->step) {
      throw Error(
          std::format("step {} comes after step {}; the steps that a script saves must not go down",
                      step, last_->step));
    }
    slot_.Resize(size);
    return {fcntl(slot_.fd(), F_DUPFD_CLOEXEC, 0), "a checkpoint's memory"};
  }

  void EndSave(int64_t step) override {
    const checkpoint::Draft draft{step, settings_.world_size,
                                  std::format("{:x}-{}", start_, ++saves_)};
    if (has_folder()) {
      folder_.Write(draft, settings_.rank, slot_, slot_.Scan());
      folder_.Commit(draft, settings_.checkpoint_keep);
    } else if (!last_ && settings_.rank == 0) {
      Warn(
          "nothing is saved, because ptlaunch did not start this program and "
          "PTLAUNCH_CHECKPOINT_DIR is not set");
    }
    last_ = draft;
  }

  std::optional<Found> Find() override {
    if (!has_folder()) return std::nullopt;
    AwaitSave();
    std::string first_problem;
    for (const int64_t step : folder_.Steps()) {
      try {
        folder_.Verify(step, 0, 1, 1);
        return Found{.step = step, .folder = settings_.checkpoint_dir};
      } catch (const std::runtime_error& problem) {
        // An error that this rank alone may have met must not make it choose another step.
        const auto* error = dynamic_cast<const std::system_error*>(&problem);
        if (error != nullptr && error->code() != std::errc::no_such_file_or_directory) throw;
        if (first_problem.empty()) first_problem = problem.what();
        Warn(std::format("rank {} cannot use step {} from disk: {}", settings_.rank, step,
                         problem.what()));
      }
    }
    if (!first_problem.empty()) throw Error("no checkpoint can be restored: " + first_problem);
    return std::nullopt;
  }

  void AwaitSave() override {
    const auto deadline = std::chrono::steady_clock::now() + settings_.timeout;
    while (has_folder() && last_ && !folder_.Commit(*last_, settings_.checkpoint_keep)) {
      if (std::chrono::steady_clock::now() >= deadline) {
        throw Error(
            std::format("step {} is not whole after {} s; every rank must save the same "
                        "steps to a folder that all share",
                        last_->step, settings_.timeout.count() / 1000));
      }
      if (usleep(20'000) != 0) throw Signalled();
    }
  }

 private:
  bool has_folder() const { return !settings_.checkpoint_dir.empty(); }

  const Settings& settings_;
  checkpoint::Folder folder_;
  File slot_ = File::InMemory();
  uint64_t start_ = 0;
  int64_t saves_ = 0;
  std::optional<checkpoint::Draft> last_;
};

}  // namespace

std::unique_ptr<Depot> Depot::For(const Settings& settings) {
  if (settings.socket.empty() || settings.own_world) return std::make_unique<FolderDepot>(settings);
  return std::make_unique<AgentDepot>(settings);
}

}  // namespace ptlaunch::worker
