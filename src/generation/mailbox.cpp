#include "generation/mailbox.h"

#include <sys/eventfd.h>
#include <unistd.h>

#include <utility>

#include "support/descriptor.h"
#include "tenon/interrupt.h"

namespace tenon {

Mailbox::~Mailbox() {
  if (descriptor_ >= 0) close(descriptor_);
}

void Mailbox::post(GenerationEvent event) {
  const bool is_last = event.finish.has_value();
  {
    const std::lock_guard lock(mutex_);
    if (descriptor_ >= 0 && events_.empty()) eventfd_write(descriptor_, 1);
    events_.push_back(std::move(event));
    is_over_ = is_last;
  }
  has_news_.notify_all();
  if (is_last) has_ended_.notify_all();
}

std::vector<GenerationEvent> Mailbox::take_locked() {
  eventfd_t count = 0;
  if (descriptor_ >= 0 && !events_.empty()) eventfd_read(descriptor_, &count);
  return std::exchange(events_, {});
}

std::vector<GenerationEvent> Mailbox::take() {
  const std::lock_guard lock(mutex_);
  return take_locked();
}

std::vector<GenerationEvent> Mailbox::wait(bool for_all) {
  const auto is_ready = [&] { return is_over_ || (!for_all && !events_.empty()); };
  while (true) {
    InterruptCheck::poll();
    std::unique_lock lock(mutex_);
    if ((for_all ? has_ended_ : has_news_).wait_for(lock, std::chrono::milliseconds(100), is_ready))
      return take_locked();
  }
}

int Mailbox::descriptor() {
  const std::lock_guard lock(mutex_);
  if (descriptor_ < 0) descriptor_ = eventfd(events_.empty() ? 0 : 1, EFD_CLOEXEC | EFD_NONBLOCK);
  if (descriptor_ < 0) fail_with_errno("make a descriptor for a request's events");
  return descriptor_;
}

}  // namespace tenon
