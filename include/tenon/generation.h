// Generating tokens from a compiled language model, for many requests at once. Like the runtime,
// it does not need LLVM. See docs/language.md.
#pragma once

#include "tenon/runtime.h"

namespace tenon {

using Token = std::int64_t;

/// The engine has as many requests as it may. The same request can succeed later.
class QueueFull : public Error {
 public:
  using Error::Error;
};

/// A prompt is past the context, or a request would not fit even in an empty cache.
class RequestTooLong : public Error {
 public:
  using Error::Error;
};

struct Vocabulary {
  /// The bytes of each token. A token past the end of the list has none.
  std::vector<std::string> pieces;
  std::vector<Token> end_tokens;
};

struct EngineOptions {
  /// The most memory for keys and values, of which only what is used becomes resident. The default
  /// is half of what the machine and the cgroup have available.
  std::optional<std::int64_t> cache_bytes;
  /// The most tokens of a prompt and its answer together. The default is the model's.
  std::optional<std::int64_t> context;
  std::int64_t max_running = 32;
  /// The engine holds at most `max_running + max_waiting` requests.
  std::int64_t max_waiting = 256;
  /// The most tokens of prompts in one step.
  std::int64_t step_rows = 512;
  /// The same, while any request is waiting for its next token.
  std::int64_t shared_step_rows = 128;
  bool reuse_prefixes = true;
  /// How much of the cache is kept for reuse when no request holds it. The request that finished
  /// last is kept whole, even if it is longer.
  std::int64_t kept_tokens = 8192;
};

/// The logits get their penalties and bias, then the temperature, then top-k, and then top-p.
struct GenerationOptions {
  /// The default is to go on to the end of the context, or of the cache.
  std::optional<std::int64_t> max_tokens;
  /// At 0, the likeliest token is chosen.
  double temperature = 1;
  /// 0 keeps every token.
  std::int64_t top_k = 0;
  double top_p = 1;
  /// These two count the generated tokens.
  double presence_penalty = 0;
  double frequency_penalty = 0;
  /// This counts the prompt's too. It divides a positive logit, and multiplies a negative one.
  double repetition_penalty = 1;
  std::map<Token, double> logit_bias;
  /// The default is a random one.
  std::optional<std::uint64_t> seed;
  /// The text ends before the first of these.
  std::vector<std::string> stop;
  /// An end token is then like any other.
  bool ignore_eos = false;
  /// Drops one space at the start of the text, as SentencePiece does.
  bool drop_leading_space = false;
};

enum class Finish : std::uint8_t { Stop, Length, Cancelled, Error };

/// There is one for each token, an end token too. A request that is cancelled or fails ends with
/// one more, which has no token.
struct GenerationEvent {
  std::optional<Token> token;
  /// Whole characters of UTF-8. Text that may be the start of a stop string comes later, or never.
  std::string text;
  /// Set in a request's last event.
  std::optional<Finish> finish;
  /// The cause of `Finish::Error`.
  std::string error;
  std::int64_t prompt_tokens = 0;
  /// Those of the prompt that were in the cache already.
  std::int64_t reused_tokens = 0;
  /// So far, with this one.
  std::int64_t generated_tokens = 0;
};

struct EngineStatistics {
  std::int64_t running = 0;
  std::int64_t waiting = 0;
  std::int64_t pages = 0;
  /// Held by running requests. A shared page counts once.
  std::int64_t used_pages = 0;
  /// Held only for reuse.
  std::int64_t kept_pages = 0;
  // The rest only grow.
  std::int64_t finished_requests = 0;
  std::int64_t steps = 0;
  std::int64_t prompt_tokens = 0;
  std::int64_t reused_tokens = 0;
  std::int64_t generated_tokens = 0;
};

class EngineThread;
class Mailbox;

/// One request, which is cancelled when this is destroyed. Any thread may use it.
class Generation {
 public:
  Generation(Generation&&) noexcept = default;
  Generation& operator=(Generation&& other) noexcept;
  ~Generation();

  /// The events that have come since the last were taken. It does not wait.
  std::vector<GenerationEvent> take();
  /// Waits for one at least, and gives none only after the last. An `InterruptCheck` is heard.
  std::vector<GenerationEvent> wait();
  /// The same, but it waits for the last.
  std::vector<GenerationEvent> wait_for_all();
  /// For an event loop: a file descriptor that is readable while `take` has something to give. It
  /// belongs to this object.
  int descriptor();
  /// The request gives up its place and its pages by the next step.
  void cancel();

 private:
  friend class Engine;
  Generation(std::shared_ptr<EngineThread> engine, std::shared_ptr<Mailbox> mailbox);
  Mailbox& mailbox() const;

  std::shared_ptr<EngineThread> engine_;
  std::shared_ptr<Mailbox> mailbox_;
};

/// Runs the requests' steps on a thread of its own, which lasts until `close`, or until the engine
/// and its generations are all destroyed. It is cheap to copy, and any thread may use it. After
/// `fork`, only the parent can.
class Engine {
 public:
  Engine(const Model& model, Vocabulary vocabulary, const EngineOptions& options = {});
  /// For Tenon's own tests, which have another kind of model.
  explicit Engine(std::shared_ptr<EngineThread> thread) : thread_(std::move(thread)) {}

  /// Requests start in the order that they came, each once the most memory that it can need is
  /// free. Its tokens do not depend on the other requests.
  Generation submit(std::vector<Token> prompt, GenerationOptions options = {}) const;
  /// f32[tokens, vocabulary]. It takes its turn among the requests.
  Tensor logits(std::vector<Token> tokens) const;

  std::int64_t context() const;
  /// The number of logits.
  std::int64_t vocabulary_size() const;
  EngineStatistics statistics() const;
  /// Cancels every request, ends the thread, and frees the cache.
  void close() const;

 private:
  std::shared_ptr<EngineThread> thread_;
};

}  // namespace tenon
