#include "agent/checkpoints/vault.h"

#include <thread>
#include <utility>

#include "absl/functional/overload.h"
#include "absl/strings/str_cat.h"
#include "agent/checkpoints/chores.h"
#include "lib/os/random.h"
#include "lib/os/shortage.h"

namespace ptlaunch::checkpoints {
namespace {

v1::Holdings FixedHoldings(const Job& job, const Fd& port, uint64_t key) {
  v1::Holdings holdings;
  if (port) holdings.set_port(LocalEnd(port.get()).port);
  holdings.set_key(key);
  holdings.set_replicas(job.checkpointing.replicas);
  if (!job.checkpointing.folder.empty())
    holdings.set_disk_interval_ms(absl::ToInt64Milliseconds(job.checkpointing.interval));
  return holdings;
}

}  // namespace

Vault::Vault(EventLoop& loop, const Job& job, const Link& link, Fd port)
    : loop_(loop),
      job_(job),
      link_(link),
      key_(RandomId()),
      custodian_(job.hostname, job.timeouts.lease, FixedHoldings(job, port, key_)),
      tick_(loop, [this] {
        Tell([](Custodian&) {});
        tick_.Start(kRetryPause);
      }) {
  tick_.Start(kRetryPause);
  if (!port) return;
  port_.emplace(loop, job, std::move(port), key_,
                DataPort::Handlers{std::bind_front(&Vault::Admit, this),
                                   std::bind_front(&Vault::Finish, this)});
}

void Vault::Tell(const std::function<void(Custodian&)>& event) {
  event(custodian_);
  const auto carry_out = absl::Overload{
      [this](const Answer& answer) { link_.reply(answer.call, {Printable(answer.error)}, -1); },
      [this](const Grant& grant) {
        link_.reply(grant.call, {}, bins_[grant.bin].slots()[grant.local_rank].file.fd());
      },
      [this](const Deliver& deliver) { Hand(deliver); },
      [this](const Chore& chore) { Start(chore); },
      [this](const Notice& notice) { link_.say(Printable(notice.text), notice.is_for_job); },
      [this](const v1::Holdings& holdings) { link_.report(holdings); },
  };
  for (const Effect& effect : custodian_.Advance(MonotonicNow())) std::visit(carry_out, effect);
}

void Vault::Hand(const Deliver& deliver) {
  wire::Reply reply;
  const auto add = [&](wire::Restored place, const auto& value) {
    reply.payloads.emplace_back(static_cast<int>(place), absl::StrCat(value));
  };
  add(wire::Restored::kStep, deliver.step);
  if (!deliver.bin) {
    add(wire::Restored::kFolder, job_.checkpointing.folder);
    return link_.reply(deliver.call, reply, -1);
  }
  const Slot& slot = bins_[*deliver.bin].slots()[deliver.local_rank];
  add(wire::Restored::kChecksum, slot.saved.checksum);
  link_.reply(deliver.call, reply, slot.file.fd());
}

void Vault::Start(const Chore& chore) {
  const auto work = [this, chore, bin = chore.bin ? &bins_[*chore.bin] : nullptr] {
    loop_.Post([this, id = chore.id, outcome = Do(job_, chore, bin)] { Finish(id, outcome); });
  };
  using enum Chore::Kind;
  if (chore.kind == kSeal) bins_[*chore.bin].ExpectSeal();
  if (chore.kind == kWrite) return writer_.Post(work);
  if (chore.kind == kAllocate || chore.kind == kSeal || chore.kind == kVerify)
    return helper_.Post(work);
  // A peer or a disk that has fallen silent must not hold up the chores of the next generation.
  const absl::Status status = Attempt("cannot start a thread", [&] { std::thread(work).detach(); });
  if (status.ok()) return;
  loop_.Post([this, id = chore.id, status] {
    Finish(id, {Outcome::Kind::kInterrupted, std::string(status.message())});
  });
}

void Vault::Finish(ChoreId id, Outcome outcome) {
  Tell([&](Custodian& custodian) { custodian.Finish(MonotonicNow(), id, std::move(outcome)); });
}

std::variant<DataPort::Admitted, v1::Shipment> Vault::Admit(const v1::Shipment& request) {
  const auto admission = custodian_.Admit(request);
  if (const auto* answer = std::get_if<v1::Shipment>(&admission)) return *answer;
  const auto& chore = std::get<Chore>(admission);
  return DataPort::Admitted{chore.id, &bins_[*chore.bin]};
}

}  // namespace ptlaunch::checkpoints
