// Carries one request's events from the engine's thread to its owner, and a cancellation back.
#pragma once

#include <atomic>
#include <condition_variable>
#include <mutex>

#include "tenon/generation.h"

namespace tenon {

class Mailbox {
 public:
  Mailbox() = default;
  Mailbox(const Mailbox&) = delete;
  Mailbox& operator=(const Mailbox&) = delete;
  ~Mailbox();

  void post(GenerationEvent event);
  bool is_cancelled() const { return is_cancelled_; }

  // As in `Generation`.
  std::vector<GenerationEvent> take();
  std::vector<GenerationEvent> wait(bool for_all);
  int descriptor();
  void cancel() { is_cancelled_ = true; }

 private:
  std::vector<GenerationEvent> take_locked();

  std::mutex mutex_;
  // There are two, so that whoever waits for the end takes no core from the steps before it.
  std::condition_variable has_news_;
  std::condition_variable has_ended_;
  std::vector<GenerationEvent> events_;
  bool is_over_ = false;
  /// An eventfd, once one is asked for. Its count is 1 while there are events.
  int descriptor_ = -1;
  std::atomic<bool> is_cancelled_ = false;
};

}  // namespace tenon
