// A worker's bytes, through the parser, the agent's offers and the coordinator's exchanges.
#include <cstdint>
#include <string_view>

#include "agent/core/offers.h"
#include "launcher/coordinator/exchanges.h"

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  using namespace ptlaunch;  // NOLINT(google-build-namespaces)
  std::string_view rest(reinterpret_cast<const char*>(data), size);
  v1::Ticket ticket;
  ticket.set_world_size(4);
  agent::Offers offers;
  coordinator::Exchanges exchanges;
  for (int call = 0; const auto body = wire::Body(rest); ++call) {
    rest = rest.substr(4 + body->size());
    wire::DecodeReply(*body);
    if (const auto request = wire::DecodeRequest(*body))
      offers.Add({static_cast<uint64_t>(call), *request}, ticket, 4);
    v1::AgentState state;
    state.mutable_node()->set_nproc(4);
    state.mutable_node()->set_capabilities(call % 2 == 0 ? v1::PACKED_ANSWERS : 0);
    offers.CopyTo(state, /*with_answered=*/call % 3 == 0);
    exchanges.Update(absl::Seconds(call), state, ticket);
    exchanges.Expire(absl::Seconds(call));
    exchanges.TakeWoken(absl::Seconds(call));
    const v1::Directive directive = rpc::SplitDirective{{}, exchanges.AnswersFor({})}.Whole();
    for (const v1::Answer& answer : directive.answers()) {
      agent::ToReply(answer);
      offers.Settle(answer);
    }
  }
  return 0;
}
