#include "generation/engine_thread.h"

#include <unistd.h>

#include <algorithm>

#include "support/cgroup.h"
#include "support/error.h"
#include "tenon/interrupt.h"

namespace tenon {
namespace {

/// Ends a step that is under way. It is no `std::exception`, so no request takes it for a failure.
struct Closing {};

EngineOptions completed(EngineOptions options, const DecoderSizes& sizes) {
  const auto require = [](std::string_view name, std::int64_t value, std::int64_t least,
                          std::int64_t most = std::numeric_limits<std::int32_t>::max()) {
    if (value < least || value > most)
      fail("{} must be from {} to {}, not {}", name, least, most, value);
  };
  options.context = options.context.value_or(sizes.context);
  if (!options.cache_bytes) options.cache_bytes = available_memory() / 2;
  require("context", *options.context, 1, sizes.context);
  require("cache_bytes", *options.cache_bytes, 1, std::numeric_limits<std::int64_t>::max());
  require("max_running", options.max_running, 1);
  require("max_waiting", options.max_waiting, 0);
  require("step_rows", options.step_rows, 1);
  require("shared_step_rows", options.shared_step_rows, 1);
  require("kept_tokens", options.kept_tokens, 0);
  return options;
}

}  // namespace

EngineThread::EngineThread(std::unique_ptr<Decoder> decoder, Vocabulary vocabulary,
                           const EngineOptions& options)
    : decoder_(std::move(decoder)),
      options_(completed(options, decoder_->sizes())),
      sizes_(divide_cache(decoder_->sizes().groups, options_)),
      process_(getpid()),
      scheduler_(*decoder_, sizes_.pages, std::move(vocabulary), options_),
      statistics_(scheduler_.statistics()) {
  decoder_->make_pools(std::ranges::max(sizes_.pages));
  thread_ = std::thread([this] { work(); });
}

std::shared_ptr<EngineThread> EngineThread::start(std::unique_ptr<Decoder> decoder,
                                                  Vocabulary vocabulary,
                                                  const EngineOptions& options) {
  const auto destroy = [](EngineThread* engine) {
    if (engine->is_forked()) return;
    engine->close();
    delete engine;
  };
  return {new EngineThread(std::move(decoder), std::move(vocabulary), options), destroy};
}

bool EngineThread::is_forked() const { return getpid() != process_; }

void EngineThread::refuse_if_forked() const {
  if (is_forked()) fail("this engine belongs to the process before the fork; make a new one");
}

void EngineThread::check_prompt(std::span<const Token> prompt, std::int64_t answer) const {
  if (prompt.empty()) fail("the prompt is empty");
  if (std::ssize(prompt) + answer > context()) {
    throw RequestTooLong(
        fmt::format("the prompt has {} tokens, and the context of {} has room for {}",
                    prompt.size(), context(), context() - answer));
  }
  for (const Token token : prompt) check_token(token, vocabulary_size(), "the prompt");
}

void EngineThread::require_room(std::int64_t positions) const {
  if (positions <= sizes_.longest) return;
  throw RequestTooLong(
      fmt::format("the request needs memory for {} tokens, and the cache of {} bytes holds {}",
                  positions, *options_.cache_bytes, sizes_.longest));
}

std::shared_ptr<Mailbox> EngineThread::submit(std::vector<Token> prompt,
                                              GenerationOptions options) {
  check_options(options, vocabulary_size());
  check_prompt(prompt, 1);
  const std::int64_t length = std::ssize(prompt);
  const std::int64_t room = std::max<std::int64_t>(sizes_.longest - length, 0) + 1;
  const std::int64_t answer = std::min(options.max_tokens.value_or(room), context() - length);
  require_room(length + answer - 1);
  Sequence sequence(std::move(prompt), std::move(options));
  sequence.positions = length + answer - 1;
  return enqueue(std::move(sequence));
}

std::shared_ptr<Mailbox> EngineThread::submit_for_logits(std::vector<Token> tokens,
                                                         Tensor& logits) {
  check_prompt(tokens, 0);
  require_room(std::ssize(tokens));
  Sequence sequence(std::move(tokens), {});
  sequence.positions = sequence.prompt_length;
  sequence.logits = logits = Tensor(DType::F32, {sequence.positions, vocabulary_size()});
  return enqueue(std::move(sequence));
}

std::shared_ptr<Mailbox> EngineThread::enqueue(Sequence sequence) {
  refuse_if_forked();
  const std::lock_guard lock(mutex_);
  if (is_closed_) fail("the engine is closed");
  const std::int64_t held = submitted_ - statistics_.finished_requests;
  if (held >= options_.max_running + options_.max_waiting)
    throw QueueFull(fmt::format("the queue is full: {} requests are running or waiting", held));
  arrivals_.push_back(std::move(sequence));
  ++submitted_;
  has_work_.notify_one();
  return arrivals_.back().mailbox;
}

EngineStatistics EngineThread::statistics() {
  refuse_if_forked();
  const std::lock_guard lock(mutex_);
  EngineStatistics statistics = statistics_;
  statistics.waiting = submitted_ - statistics.finished_requests - statistics.running;
  return statistics;
}

void EngineThread::close() {
  if (is_forked()) return;
  std::call_once(joined_, [&] {
    {
      const std::lock_guard lock(mutex_);
      is_closed_ = true;
    }
    has_work_.notify_one();
    thread_.join();
    decoder_->make_pools(0);
  });
}

/// Waits for something to do. Returns false once the engine is closed.
bool EngineThread::take_arrivals() {
  std::unique_lock lock(mutex_);
  has_work_.wait(lock, [&] { return is_closed_ || !arrivals_.empty() || !scheduler_.is_idle(); });
  scheduler_.add(arrivals_);
  return !is_closed_;
}

/// The statistics come first, so that whoever has a request's last event finds its place free.
void EngineThread::publish() {
  {
    const std::lock_guard lock(mutex_);
    statistics_ = scheduler_.statistics();
  }
  for (Letter& letter : scheduler_.outbox()) letter.mailbox->post(std::move(letter.event));
  scheduler_.outbox().clear();
}

void EngineThread::work() {
  const InterruptCheck interruptible([&] {
    if (is_closed_) throw Closing();
  });
  while (take_arrivals()) {
    try {
      scheduler_.plan();
      publish();
      scheduler_.run();
    } catch (const std::exception& error) {
      scheduler_.end_all(Finish::Error, error.what());
    } catch (const Closing&) {
      continue;
    }
    publish();
  }
  scheduler_.end_all(Finish::Cancelled);
  publish();
}

}  // namespace tenon
