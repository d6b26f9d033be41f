#include "tenon/interrupt.h"

#include <ctime>
#include <utility>

#include "support/lasting_interrupt.h"

namespace tenon {
namespace {

constexpr std::int64_t period_milliseconds = 100;

thread_local InterruptCheck* innermost = nullptr;
thread_local std::exception_ptr* lasting = nullptr;

std::int64_t coarse_milliseconds() {
  timespec now{};
  clock_gettime(CLOCK_MONOTONIC_COARSE, &now);
  return now.tv_sec * 1000 + now.tv_nsec / 1'000'000;
}

}  // namespace

InterruptCheck::InterruptCheck(std::function<void()> check)
    : check_(std::move(check)), outer_(std::exchange(innermost, this)) {}

InterruptCheck::~InterruptCheck() { innermost = outer_; }

void InterruptCheck::poll() {
  InterruptCheck* self = innermost;
  if (self == nullptr) return;
  if (lasting != nullptr && *lasting) std::rethrow_exception(*lasting);
  const std::int64_t now = coarse_milliseconds();
  if (now < self->due_milliseconds_) return;
  // The first poll only starts the clock, so that short work never pays for a check.
  if (std::exchange(self->due_milliseconds_, now + period_milliseconds) == 0) return;
  try {
    self->check_();
  } catch (...) {
    if (lasting != nullptr) *lasting = std::current_exception();
    throw;
  }
}

LastingInterrupt::LastingInterrupt() : outer_(std::exchange(lasting, &thrown_)) {}

LastingInterrupt::~LastingInterrupt() { lasting = outer_; }

}  // namespace tenon
