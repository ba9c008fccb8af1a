#include "agent/logs/console.h"

#include <algorithm>
#include <array>
#include <utility>

#include "absl/strings/str_cat.h"

namespace ptlaunch::agent {
namespace {

constexpr std::string_view kEraseLine = "\r\033[K";

bool IsDebuggersPrompt(std::string_view line) {
  constexpr auto kPrompts = std::to_array<std::string_view>({"(Pdb) ", "(Pdb++) ", "ipdb> "});
  return std::ranges::any_of(kPrompts, [line](auto prompt) { return line.ends_with(prompt); });
}

}  // namespace

Console::Console(Options options, std::function<void(std::string_view)> sink)
    : options_(std::move(options)), sink_(std::move(sink)) {}

void Console::Write(Source& source, std::string_view data) {
  const bool has_return = data.contains('\r');
  while (!data.empty()) {
    if (!has_return) data.remove_prefix(CopyWholeLines(source, data));
    const std::string_view text =
        data.substr(0, has_return ? data.find_first_of("\n\r") : data.find('\n'));

    Append(source, text);
    data.remove_prefix(text.size());
    if (data.empty()) break;
    if (data[0] == '\n') {
      // Outside a terminal, the \r of a \r\n has ended the line already.
      if (terminal() || !source.after_return_) EndLine(source);
      source.after_return_ = false;
    } else if (terminal() && source.line_.find_first_not_of(' ') == std::string::npos) {
      // A bar that wipes itself out takes its prefix with it.
      if (live_ == &source) {
        out_ += kEraseLine;
        live_ = nullptr;
      }
      source.line_.clear();
    } else if (!source.line_.empty()) {
      if (!terminal()) EndLine(source);
      source.after_return_ = true;
    }
    data.remove_prefix(1);
  }
  Flush();
}

// The usual case, with one copy for each line. Returns how much of `data` it took.
size_t Console::CopyWholeLines(const Source& source, std::string_view data) {
  if (live_ != nullptr || mid_line_ || !source.line_.empty() || source.after_return_ ||
      !options_.filters.empty())
    return 0;
  size_t start = 0;
  for (size_t end = 0; (end = data.find('\n', start)) != std::string_view::npos; start = end + 1) {
    out_.append(source.prefix_).append(data.substr(start, end + 1 - start));
  }
  return start;
}

void Console::Append(Source& source, std::string_view text) {
  if (text.empty()) return;
  if (std::exchange(source.after_return_, false)) {
    source.line_.clear();
    if (live_ == &source) absl::StrAppend(&out_, "\r", source.prefix_);
  }
  if (source.line_.size() + text.size() > kMaxLineSize) EndLine(source);
  source.line_ += text;
  if (live_ == &source) out_ += text;
}

void Console::EndLine(Source& source) {
  const bool wanted = options_.filters.empty() ||
                      std::ranges::any_of(options_.filters, [&source](const std::string& filter) {
                        return source.line_.contains(filter);
                      });
  if (wanted) {
    Draw(source);
    out_ += '\n';
    live_ = nullptr;
  }
  source.line_.clear();
}

void Console::Draw(Source& source) {
  if (live_ == &source) return;
  StartLine();
  absl::StrAppend(&out_, source.prefix_, source.line_);
  live_ = &source;
  live_is_prompt_ = false;
}

void Console::ShowUnfinished(Source& source) {
  const bool prompt = IsDebuggersPrompt(source.line_) && options_.filters.empty();
  if (source.line_.empty() || (!terminal() && !prompt)) return;
  Draw(source);
  live_is_prompt_ |= prompt;
  if (!terminal()) ClearLiveLine();
  Flush();
}

void Console::End(Source& source) {
  if (!source.line_.empty()) EndLine(source);
  Flush();
}

void Console::WriteRaw(std::string_view data) {
  ClearLiveLine();
  out_ += data;
  mid_line_ = !data.ends_with('\n');
  Flush();
}

void Console::WriteMessage(std::string_view lines) {
  StartLine();
  out_ += lines;
  Flush();
}

void Console::ClearLiveLine() {
  if (live_ == nullptr) return;
  if (live_is_prompt_) {
    live_->line_.clear();
    mid_line_ = true;
  } else {
    out_ += kEraseLine;
    displaced_ = live_;
  }
  live_ = nullptr;
}

void Console::StartLine() {
  ClearLiveLine();
  if (std::exchange(mid_line_, false)) out_ += '\n';
}

void Console::Flush() {
  Source* displaced = std::exchange(displaced_, nullptr);
  if (displaced != nullptr && live_ == nullptr && !mid_line_) Draw(*displaced);
  if (!out_.empty()) sink_(out_);
  out_.clear();
}

}  // namespace ptlaunch::agent
