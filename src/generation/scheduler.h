// Continuous batching. A step has one token of each sequence that is decoding, and chunks of the
// oldest prompts. It all belongs to one thread, and has no lock.
#pragma once

#include <list>

#include "generation/mailbox.h"
#include "generation/paged_cache.h"
#include "generation/sampler.h"
#include "generation/text_stream.h"

namespace tenon {

/// A request, from when it has been checked until its last event.
struct Sequence {
  Sequence(std::vector<Token> prompt, GenerationOptions options);

  std::int64_t generated() const { return std::ssize(tokens) - prompt_length; }
  /// The tokens that no step has taken yet.
  std::int64_t pending() const { return std::ssize(tokens) - lease->length; }

  /// The prompt, and then the answer.
  std::vector<Token> tokens;
  std::int64_t prompt_length;
  /// The most positions that it puts in the cache. An answer's last token is not among them.
  std::int64_t positions = 0;
  Sampler sampler;
  TextStream text;
  /// Set if it wants the logits of its whole prompt, and no answer.
  std::optional<Tensor> logits;
  std::shared_ptr<Mailbox> mailbox = std::make_shared<Mailbox>();

  std::optional<Lease> lease;
  std::int64_t reused = 0;
  bool is_over = false;
};

struct Letter {
  std::shared_ptr<Mailbox> mailbox;
  GenerationEvent event;
};

class Scheduler {
 public:
  /// `pages` is the capacity of each group.
  Scheduler(Decoder& decoder, const std::vector<std::int64_t>& pages, Vocabulary vocabulary,
            const EngineOptions& options);

  /// Each must fit in the empty cache.
  void add(std::list<Sequence>& arrivals) { waiting_.splice(waiting_.end(), arrivals); }
  bool is_idle() const { return running_.empty() && waiting_.empty(); }
  /// Drops what was cancelled, admits what fits, and chooses the step's rows.
  void plan();
  void run();
  /// Ends every request without another token.
  void end_all(Finish finish, const std::string& error = "");

  /// The events so far. The caller posts and removes them.
  std::vector<Letter>& outbox() { return outbox_; }
  EngineStatistics statistics() const;

 private:
  /// A sequence's rows in a step.
  struct Part {
    Sequence* sequence;
    std::int64_t rows;
  };

  bool should_wait_to_share(const Sequence& next) const;
  bool admit_next();
  void add_chunk(Sequence& sequence);
  void fill_batch(std::span<const Part> parts);
  void run_parts(std::span<const Part> parts);
  void take_results(const Part& part, std::span<float>& logits);
  void add_token(Sequence& sequence, Token token);
  void send(Sequence& sequence, GenerationEvent event);
  void remove_ended();

  Decoder& decoder_;
  Vocabulary vocabulary_;
  EngineOptions options_;
  PagedCache cache_;
  std::list<Sequence> waiting_;
  std::list<Sequence> running_;
  EngineStatistics counters_;
  std::vector<Letter> outbox_;

  // Of the current step.
  std::vector<Part> parts_;
  std::int64_t prompt_rows_left_ = 0;
  Batch batch_;
  Distribution distribution_;
};

}  // namespace tenon
