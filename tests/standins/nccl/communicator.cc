#include "tests/standins/nccl/communicator.h"

#include <cuda.h>

#include <algorithm>
#include <chrono>
#include <cstdio>
#include <cstring>
#include <deque>
#include <memory>
#include <thread>
#include <utility>

#include "tests/standins/machine.h"

namespace standin {
namespace {

// Counts a thread as inside a call for as long as this lives.
struct Inside {
  explicit Inside(std::atomic<int>& count) : callers(count) { ++callers; }
  ~Inside() { --callers; }

  std::atomic<int>& callers;
};

void AwaitCount(const std::atomic<uint64_t>& count, uint64_t wanted) {
  for (uint64_t seen = count; seen < wanted; seen = count) count.wait(seen);
}

void QueueOn(cudaStream_t stream, std::function<void()> work) {
  using Work = std::function<void()>;
  cuLaunchHostFunc(
      stream, [](void* queued) { (*std::unique_ptr<Work>(static_cast<Work*>(queued)))(); },
      new Work(std::move(work)));
}

}  // namespace

Communicator::Communicator(Socket listener, std::vector<Member> members, int rank)
    : links_(std::move(listener), std::move(members), rank) {
  Connect({links_.FromPrevious(Algorithm::kBootstrap), links_.ToNext(Algorithm::kBootstrap)});
}

Communicator* Communicator::Join(const ncclUniqueId& id, int size, int rank) {
  if (rank < 0 || rank >= size) throw Failure{ncclInvalidArgument, "Invalid rank requested"};
  Socket listener = Socket::Listen();
  std::vector<Member> members = CheckIn(id, size, rank, Myself(listener));
  return new Communicator(std::move(listener), std::move(members), rank);
}

Communicator* Communicator::Split(int color, int key) {
  struct Choice {
    int color;
    int key;
    int old_rank;
    Member member;
  };
  Socket listener = Socket::Listen();
  std::vector<Choice> choices(size());
  choices[rank()] = {color, key, rank(), Myself(listener)};
  Ring(links_, Algorithm::kBootstrap, aborted_)
      .AllGather({reinterpret_cast<char*>(choices.data()), size() * sizeof(Choice)},
                 sizeof(Choice));
  if (color == NCCL_SPLIT_NOCOLOR) return nullptr;

  std::ranges::sort(choices, {},
                    [](const Choice& one) { return std::pair(one.key, one.old_rank); });
  std::vector<Member> members;
  int new_rank = 0;
  for (const Choice& choice : choices) {
    if (choice.old_rank == rank()) new_rank = static_cast<int>(members.size());
    if (choice.color == color) members.push_back(choice.member);
  }
  return new Communicator(std::move(listener), std::move(members), new_rank);
}

void Communicator::Connect(const std::set<Link>& wanted) {
  if (aborted_) throw Failure{ncclInvalidUsage, "the communicator has been aborted or destroyed"};
  links_.Connect(wanted, aborted_);
}

Link Communicator::LinkOf(const Plan::Message& message) const {
  return {Algorithm::kPointToPoint, message.sends ? rank() : message.peer,
          message.sends ? message.peer : rank()};
}

void Communicator::Launch(Plan plan) {
  const Inside inside(callers_);
  std::set<Link> wanted;
  for (const Plan::Collective& collective : plan.collectives)
    wanted.insert({links_.FromPrevious(collective.algorithm), links_.ToNext(collective.algorithm)});
  for (const Plan::Message& message : plan.messages) wanted.insert(LinkOf(message));
  Connect(wanted);
  cudaStream_t stream = plan.stream;
  QueueOn(stream, [this, plan = std::move(plan), turn = launched_++] { Run(plan, turn); });
}

// On the stream's thread. A communicator's plans run in the order of their launches, even if their
// streams differ.
void Communicator::Run(const Plan& plan, uint64_t turn) {
  AwaitCount(finished_, turn);
  try {
    if (!aborted_) {
      std::this_thread::sleep_for(std::chrono::milliseconds(Number("STANDIN_NCCL_DELAY_MS")));
      for (const Plan::Collective& collective : plan.collectives)
        collective.run(Ring(links_, collective.algorithm, aborted_));
      Deliver(plan.messages);
    }
  } catch (const Failure& failure) {
    // NCCL notices a lost peer on the network, but not over NVLink. In both cases the kernel keeps
    // waiting for that peer until the communicator is aborted.
    if (links_.CrossesHosts(failure.closed)) async_error_ = failure.code;
    aborted_.wait(false);
  }
  ++finished_;
  finished_.notify_all();
}

void Communicator::Deliver(const std::vector<Plan::Message>& messages) {
  std::vector<Transfer> transfers;
  std::deque<Plan::Message> to_self;
  for (const Plan::Message& message : messages) {
    if (message.peer != rank()) {
      transfers.push_back(
          {links_[LinkOf(message)].fd(), message.sends, message.data, message.size});
    } else if (to_self.empty() || to_self.front().sends == message.sends) {
      to_self.push_back(message);
    } else {
      const Plan::Message& other = to_self.front();
      std::memmove((message.sends ? other : message).data, (message.sends ? message : other).data,
                   message.size);
      to_self.pop_front();
    }
  }
  Move(std::move(transfers), aborted_);
}

void Communicator::Abort() {
  if (callers_ > 0)
    std::fputs("stand-in: NCCL forbids aborting a communicator that a thread is inside\n", stderr);
  aborted_ = true;
  aborted_.notify_all();
}

void Communicator::Drain() const { AwaitCount(finished_, launched_); }

void Communicator::Close() {
  Drain();
  aborted_ = true;
  if (callers_ == 0) links_.Close();
}

}  // namespace standin
