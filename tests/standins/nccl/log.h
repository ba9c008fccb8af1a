#ifndef PTLAUNCH_TESTS_STANDINS_NCCL_LOG_H_
#define PTLAUNCH_TESTS_STANDINS_NCCL_LOG_H_

#include <unistd.h>

#include <cstdio>
#include <print>
#include <string_view>

#include "tests/standins/machine.h"

namespace standin {

// Writes a line as NCCL does under NCCL_DEBUG=INFO: to NCCL_DEBUG_FILE, or to standard output.
inline void LogInfo(std::string_view text) {
  static FILE* const file = []() -> FILE* {
    if (Setting("NCCL_DEBUG") != "INFO") return nullptr;
    FILE* named = std::fopen(Setting("NCCL_DEBUG_FILE").c_str(), "we");
    return named == nullptr ? stdout : named;
  }();
  if (file == nullptr) return;
  std::println(file, "host:{0}:{0} [0] NCCL INFO {1}", getpid(), text);
  std::fflush(file);
}

}  // namespace standin

#endif  // PTLAUNCH_TESTS_STANDINS_NCCL_LOG_H_
