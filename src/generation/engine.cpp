// The public face of generation.
#include "generation/engine_thread.h"
#include "support/error.h"

namespace tenon {

Generation::Generation(std::shared_ptr<EngineThread> engine, std::shared_ptr<Mailbox> mailbox)
    : engine_(std::move(engine)), mailbox_(std::move(mailbox)) {}

Generation& Generation::operator=(Generation&& other) noexcept {
  Generation old(std::move(other));
  std::swap(engine_, old.engine_);
  std::swap(mailbox_, old.mailbox_);
  return *this;
}

Generation::~Generation() { cancel(); }

Mailbox& Generation::mailbox() const {
  engine_->refuse_if_forked();
  return *mailbox_;
}

std::vector<GenerationEvent> Generation::take() { return mailbox().take(); }
std::vector<GenerationEvent> Generation::wait() { return mailbox().wait(false); }
std::vector<GenerationEvent> Generation::wait_for_all() { return mailbox().wait(true); }
int Generation::descriptor() { return mailbox().descriptor(); }

void Generation::cancel() {
  if (mailbox_) mailbox_->cancel();
}

Engine::Engine(const Model& model, Vocabulary vocabulary, const EngineOptions& options)
    : Engine(EngineThread::start(compiled_decoder(model), std::move(vocabulary), options)) {}

Generation Engine::submit(std::vector<Token> prompt, GenerationOptions options) const {
  return {thread_, thread_->submit(std::move(prompt), std::move(options))};
}

Tensor Engine::logits(std::vector<Token> tokens) const {
  Tensor logits;
  Generation request(thread_, thread_->submit_for_logits(std::move(tokens), logits));
  const GenerationEvent end = request.wait_for_all().back();
  if (end.finish == Finish::Cancelled) fail("the engine is closed");
  if (end.finish == Finish::Error) throw Error(end.error);
  return logits;
}

std::int64_t Engine::context() const { return thread_->context(); }
std::int64_t Engine::vocabulary_size() const { return thread_->vocabulary_size(); }
EngineStatistics Engine::statistics() const { return thread_->statistics(); }
void Engine::close() const { thread_->close(); }

}  // namespace tenon
