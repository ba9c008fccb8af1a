#include "tests/protocol/recording.h"

#include <map>

#include "absl/functional/overload.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "google/protobuf/text_format.h"

namespace ptlaunch::sim {
namespace {

// Unlike DebugString(), this gives the same text in every process.
std::string Text(const google::protobuf::Message& message) {
  google::protobuf::TextFormat::Printer printer;
  printer.SetSingleLineMode(true);
  std::string text;
  return printer.PrintToString(message, &text) ? text : "?";
}

}  // namespace

std::string Describe(const agent::Effect& effect) {
  return std::visit(
      absl::Overload{
          [](const v1::AgentState& state) { return "send " + Text(state); },
          [](const v1::Directive::OpenStore& open) { return "open store " + Text(open); },
          [](const agent::AnswerWorker& answer) {
            const wire::Reply reply = agent::ToReply(*answer.answer);
            const std::map<int, std::string> payloads(reply.payloads.begin(), reply.payloads.end());
            return absl::StrCat("answer ", answer.call, " ", reply.error,
                                absl::StrJoin(payloads, ",", absl::PairFormatter("=")));
          },
          [](const agent::Redial&) { return std::string("redial"); },
          [](const agent::StartWorkers& start) { return "start " + Text(start.ticket); },
          [](const agent::StopWorkers& stop) { return absl::StrCat("stop ", stop.signal); },
          [](const agent::KillWorkers&) { return std::string("kill"); },
          [](const agent::CollectStacks& ask) { return absl::StrCat("stacks ", ask.survey); },
          [](agent::CheckHealth check) { return absl::StrCat("check ", check); },
          [](const HistoryEntry&) { return std::string("history"); },
          [](const JobEvent& event) { return "event " + event.summary; },
          [](const agent::Say& say) { return absl::StrCat("say ", say.scope, " ", say.text); },
          [](const agent::Exit& exit) {
            std::string text = "exit " + Text(exit.cause.value_or(v1::Cause())) + exit.message;
            for (const v1::Generation& entry : exit.history) text += Text(entry);
            return text;
          },
      },
      effect);
}

std::string Describe(const coordinator::Effect& effect) {
  return std::visit(absl::Overload{
                        [](const coordinator::Send& send) {
                          return absl::StrCat("send ", send.stream, " ",
                                              Text(send.directive.Whole()));
                        },
                        [](const coordinator::CloseStream& close) {
                          return absl::StrCat("close ", close.stream);
                        },
                        [](const coordinator::Reply& reply) {
                          return absl::StrCat("reply ", reply.call, " ", Text(reply.reply));
                        },
                        [](const coordinator::Say& say) { return "say " + say.text; },
                    },
                    effect);
}

}  // namespace ptlaunch::sim
