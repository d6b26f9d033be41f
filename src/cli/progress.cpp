#include "cli/progress.h"

#include <fmt/core.h>
#include <unistd.h>

#include <algorithm>

#include "compiler/pipeline.h"

namespace tenon {

Progress::Progress() {
  if (isatty(STDERR_FILENO) != 0) thread_ = std::jthread(std::bind_front(&Progress::show, this));
}

void Progress::finished(std::string_view stage) {
  const std::vector<std::string> stages =
      concatenated(concatenated({"import"}, Pipeline::stage_names()), {"generate_code"});
  const auto done = std::ranges::find(stages, stage) - stages.begin() + 1;
  const std::scoped_lock lock(mutex_);
  stage_ = fmt::format("{} of {} stages done ({})", done, stages.size(), stage);
}

void Progress::show(const std::stop_token& stop) {
  constexpr const char* wipe = "\r\x1b[K";
  std::unique_lock lock(mutex_);
  int seconds = 0;
  while (
      !timer_.wait_for(lock, stop, std::chrono::seconds(1), [&] { return stop.stop_requested(); }))
    fmt::print(stderr, "{}compiling, {} s: {}", wipe, ++seconds, stage_);
  if (seconds > 0) fmt::print(stderr, wipe);
}

}  // namespace tenon
