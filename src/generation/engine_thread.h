// The thread that runs an engine's steps, and what other threads hand to it.
#pragma once

#include <sys/types.h>

#include <thread>

#include "generation/cache_sizes.h"
#include "generation/scheduler.h"

namespace tenon {

class EngineThread {
 public:
  static std::shared_ptr<EngineThread> start(std::unique_ptr<Decoder> decoder,
                                             Vocabulary vocabulary, const EngineOptions& options);

  // As in `Engine`.
  std::shared_ptr<Mailbox> submit(std::vector<Token> prompt, GenerationOptions options);
  /// `logits` is set to a tensor, which is filled by the time of the last event.
  std::shared_ptr<Mailbox> submit_for_logits(std::vector<Token> tokens, Tensor& logits);
  std::int64_t context() const { return *options_.context; }
  std::int64_t vocabulary_size() const { return decoder_->sizes().vocabulary; }
  EngineStatistics statistics();
  void close();

  /// A child of `fork` has no such thread, and its copy of any lock may be held for ever.
  bool is_forked() const;
  void refuse_if_forked() const;

 private:
  EngineThread(std::unique_ptr<Decoder> decoder, Vocabulary vocabulary,
               const EngineOptions& options);

  void check_prompt(std::span<const Token> prompt, std::int64_t answer) const;
  void require_room(std::int64_t positions) const;
  std::shared_ptr<Mailbox> enqueue(Sequence sequence);
  void work();
  bool take_arrivals();
  void publish();

  std::unique_ptr<Decoder> decoder_;
  const EngineOptions options_;
  const CacheSizes sizes_;
  const pid_t process_;
  Scheduler scheduler_;

  std::mutex mutex_;
  std::condition_variable has_work_;
  std::list<Sequence> arrivals_;
  /// As of the last `publish`.
  EngineStatistics statistics_;
  std::int64_t submitted_ = 0;
  std::atomic<bool> is_closed_ = false;

  std::once_flag joined_;
  std::thread thread_;
};

}  // namespace tenon
