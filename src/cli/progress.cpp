#include "cli/progress.h"

#include <fmt/core.h>
#include <unistd.h>

#include <algorithm>

#include "compiler/compile.h"

namespace tenon {
namespace {

constexpr const char* wipe = "\r\x1b[K";

}  // namespace

Progress::Progress() : stages_(all_stage_names()) {
  if (isatty(STDERR_FILENO) != 0) thread_ = std::jthread(std::bind_front(&Progress::show, this));
}

void Progress::say(std::string_view news) {
  fmt::print(stderr, "{}tenon: {}\n", isatty(STDERR_FILENO) != 0 ? wipe : "", news);
}

void Progress::finished(std::string_view stage) {
  const std::ptrdiff_t position = std::ranges::find(stages_, stage) - stages_.begin();
  // A stage that runs again is no step back, but the next target starts from the first.
  done_ = position == 0 ? 1 : std::max(done_, position + 1);
  const std::scoped_lock lock(mutex_);
  stage_ = fmt::format("{} of {} stages done ({})", done_, stages_.size(), stage);
}

void Progress::show(const std::stop_token& stop) {
  std::unique_lock lock(mutex_);
  int seconds = 0;
  while (
      !timer_.wait_for(lock, stop, std::chrono::seconds(1), [&] { return stop.stop_requested(); }))
    fmt::print(stderr, "{}compiling, {} s: {}", wipe, ++seconds, stage_);
  if (seconds > 0) fmt::print(stderr, wipe);
}

}  // namespace tenon
