#ifndef PTLAUNCH_TESTS_STANDINS_NCCL_COMMUNICATOR_H_
#define PTLAUNCH_TESTS_STANDINS_NCCL_COMMUNICATOR_H_

#include <nccl.h>

#include <atomic>
#include <functional>
#include <set>
#include <vector>

#include "tests/standins/nccl/links.h"
#include "tests/standins/nccl/ring.h"

namespace standin {

// What one call, or one group of calls, asks of a communicator. NCCL runs it as one kernel.
struct Plan {
  struct Collective {
    Algorithm algorithm;
    std::function<void(const Ring&)> run;
  };
  struct Message {
    int peer;
    bool sends;
    char* data;
    size_t size;
  };

  cudaStream_t stream = nullptr;
  std::vector<Collective> collectives;
  std::vector<Message> messages;
};

// Communicators are never freed, so a caller that uses one after its end gets an error.
class Communicator {
 public:
  // Blocks until all members have joined.
  static Communicator* Join(const ncclUniqueId& id, int size, int rank);
  // Blocks until every member has called it. Null for NCCL_SPLIT_NOCOLOR.
  Communicator* Split(int color, int key);

  int rank() const { return links_.rank(); }
  int size() const { return links_.size(); }
  ncclResult_t async_error() const { return async_error_; }

  // Blocks while it connects the links that the plan is the first to need, and then queues the plan
  // on its stream.
  void Launch(Plan plan);
  // Makes the queued plans end without their results.
  void Abort();
  // Blocks until all queued plans have ended.
  void Drain() const;
  void Close();

 private:
  Communicator(Socket listener, std::vector<Member> members, int rank);

  void Connect(const std::set<Link>& wanted);
  Link LinkOf(const Plan::Message& message) const;
  void Run(const Plan& plan, uint64_t turn);
  void Deliver(const std::vector<Plan::Message>& messages);

  Links links_;
  AbortFlag aborted_ = false;
  std::atomic<ncclResult_t> async_error_ = ncclSuccess;
  std::atomic<int> callers_ = 0;
  std::atomic<uint64_t> launched_ = 0;
  std::atomic<uint64_t> finished_ = 0;
};

}  // namespace standin

#endif  // PTLAUNCH_TESTS_STANDINS_NCCL_COMMUNICATOR_H_
