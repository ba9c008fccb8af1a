#include "agent/checkpoints/chores.h"

#include <utility>

#include "absl/strings/str_cat.h"
#include "agent/checkpoints/transfers.h"
#include "lib/checkpoint/folder.h"
#include "lib/job/checkpoint_text.h"

namespace ptlaunch::checkpoints {
namespace {

using Kind = Chore::Kind;

bool Write(const Checkpointing& settings, const v1::Share& share, const Bin& bin) {
  const v1::Checkpoint& saved = share.checkpoint();
  const checkpoint::Draft draft{
      saved.step(), saved.world_size(),
      absl::StrCat(absl::Hex(saved.run_id()), "-", saved.generation(), "-", saved.serial())};
  const checkpoint::Folder folder(settings.folder);
  int rank = share.first_rank();
  for (const Slot& slot : bin.slots()) folder.Write(draft, rank++, slot.file, slot.saved);
  return folder.Commit(draft, settings.keep);
}

void Work(const Job& job, const Chore& chore, Bin* bin, Outcome& result) {
  const v1::Share& share = chore.share;
  const checkpoint::Folder folder(job.checkpointing.folder);
  switch (chore.kind) {
    case Kind::kAllocate:
      return bin->Allocate(share.count(), chore.call.rank - share.first_rank(), chore.call.size);
    case Kind::kSeal:
      return bin->Seal();
    case Kind::kList:
      if (!job.checkpointing.folder.empty()) result.steps = folder.Steps();
      return;
    case Kind::kVerify:
      return bin->Verify();
    case Kind::kVerifyDisk:
      if (job.checkpointing.folder.empty()) throw std::runtime_error("it has no --checkpoint-dir");
      return folder.Verify(share.checkpoint().step(), share.first_rank(), share.count(),
                           share.checkpoint().world_size());
    case Kind::kWrite:
      if (chore.is_only_draft) folder.DiscardDraftsBefore(share.checkpoint().step());
      result.committed = Write(job.checkpointing, share, *bin);
      return;
    case Kind::kFetch:
    case Kind::kCopy: {
      Channel channel(chore.peer, ChannelOptionsOf(job));
      const std::string& token = job.credentials.tokens.job;
      return chore.kind == Kind::kFetch ? FetchShare(channel, token, chore, *bin)
                                        : CopyShare(channel, token, chore, *bin);
    }
    case Kind::kReceive:
    case Kind::kServe:
      std::unreachable();
  }
}

// The words before the reason why the chore failed.
std::string Lead(const Job& job, const Chore& chore) {
  const v1::Share& share = chore.share;
  const std::string what = absl::StrCat("step ", share.checkpoint().step(), " for ",
                                        DescribeRanks(share.first_rank(), share.count()));
  const std::string peer = absl::StrCat(chore.peer.hostname(), " (port ", chore.peer.port(), ")");
  if (chore.kind == Kind::kCopy) return absl::StrCat("cannot copy ", what, " to ", peer);
  if (chore.kind == Kind::kFetch) return absl::StrCat("cannot fetch ", what, " from ", peer);
  if (chore.kind == Kind::kVerifyDisk)
    return absl::StrCat(job.hostname, " cannot use step ", share.checkpoint().step(), " from disk");
  return absl::StrCat("on ", job.hostname);
}

}  // namespace

Outcome OutcomeOf(const std::function<void()>& work) {
  try {
    work();
    return {};
  } catch (const checkpoint::Damaged& problem) {
    return {Outcome::Kind::kDamaged, problem.what()};
  } catch (const Interrupted& problem) {
    return {Outcome::Kind::kInterrupted, problem.what()};
  } catch (const std::runtime_error& problem) {
    return {Outcome::Kind::kFailed, problem.what()};
  }
}

Outcome Do(const Job& job, const Chore& chore, Bin* bin) {
  Outcome result;
  Outcome outcome = OutcomeOf([&] { Work(job, chore, bin, result); });
  if (outcome.ok()) return result;
  if (bin == nullptr) outcome.kind = Outcome::Kind::kFailed;  // The damage is in a file.
  outcome.reason = absl::StrCat(Lead(job, chore), ": ", outcome.reason);
  return outcome;
}

}  // namespace ptlaunch::checkpoints
