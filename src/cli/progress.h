// A line on the terminal that shows how far a long compile has come.
#pragma once

#include <condition_variable>
#include <mutex>
#include <string>
#include <thread>
#include <vector>

namespace tenon {

/// It appears after a second, only if standard error is a terminal, and is wiped at the end.
class Progress {
 public:
  Progress();
  Progress(const Progress&) = delete;
  Progress& operator=(const Progress&) = delete;
  ~Progress() = default;

  /// A line that stays, whether or not standard error is a terminal.
  static void say(std::string_view news);
  void finished(std::string_view stage);

 private:
  void show(const std::stop_token& stop);

  std::vector<std::string> stages_;
  std::ptrdiff_t done_ = 0;
  std::mutex mutex_;
  std::condition_variable_any timer_;
  std::string stage_ = "reading the model";
  std::jthread thread_;
};

}  // namespace tenon
