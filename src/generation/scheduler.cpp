#include "generation/scheduler.h"

#include <algorithm>

#include "tenon/support/arithmetic.h"

namespace tenon {
namespace {

/// Of a sequence that wants every row's logits, which take up to a megabyte each.
constexpr std::int64_t most_logit_rows = 128;

}  // namespace

Sequence::Sequence(std::vector<Token> prompt, GenerationOptions options)
    : tokens(std::move(prompt)),
      prompt_length(std::ssize(tokens)),
      sampler(std::move(options), tokens),
      text(sampler.options().stop, sampler.options().drop_leading_space) {}

Scheduler::Scheduler(Decoder& decoder, const std::vector<std::int64_t>& pages,
                     Vocabulary vocabulary, const EngineOptions& options)
    : decoder_(decoder),
      vocabulary_(std::move(vocabulary)),
      options_(options),
      cache_(decoder.sizes().groups, pages, options) {
  batch_.tables.resize(pages.size());
}

/// Whether a running prompt is about to compute a page that `next` could reuse.
bool Scheduler::should_wait_to_share(const Sequence& next) const {
  const std::span reusable = std::span(next.tokens).first(next.tokens.size() - 1);
  return std::ranges::any_of(running_, [&](const Sequence& other) {
    if (other.generated() > 0 || !other.lease->shares) return false;
    const std::int64_t common =
        std::ranges::mismatch(reusable, other.tokens).in1 - reusable.begin();
    return other.lease->length < common / page_tokens * page_tokens;
  });
}

bool Scheduler::admit_next() {
  if (waiting_.empty() || std::ssize(running_) == options_.max_running) return false;
  Sequence& next = waiting_.front();
  const bool shares = options_.reuse_prefixes && !next.logits;
  if (shares && should_wait_to_share(next)) return false;
  next.lease = cache_.admit(next.tokens, next.positions, shares);
  if (!next.lease) return false;
  next.reused = next.lease->length;
  counters_.prompt_tokens += next.prompt_length;
  counters_.reused_tokens += next.reused;
  running_.splice(running_.end(), waiting_, waiting_.begin());
  return true;
}

void Scheduler::add_chunk(Sequence& sequence) {
  std::int64_t rows = std::min(sequence.pending(), prompt_rows_left_);
  if (sequence.logits) rows = std::min(rows, most_logit_rows);
  rows = cache_.extend(*sequence.lease, rows);
  parts_.push_back({&sequence, rows});
  prompt_rows_left_ = sequence.logits ? 0 : prompt_rows_left_ - rows;
}

void Scheduler::plan() {
  for (std::list<Sequence>* sequences : {&running_, &waiting_}) {
    for (Sequence& sequence : *sequences) {
      if (sequence.mailbox->is_cancelled()) send(sequence, {.finish = Finish::Cancelled});
    }
  }
  remove_ended();

  parts_.clear();
  for (Sequence& sequence : running_) {
    if (sequence.generated() > 0) parts_.push_back({&sequence, cache_.extend(*sequence.lease, 1)});
  }
  prompt_rows_left_ = options_.step_rows;
  if (!parts_.empty()) prompt_rows_left_ = std::min(prompt_rows_left_, options_.shared_step_rows);
  for (Sequence& sequence : running_) {
    if (sequence.generated() == 0 && prompt_rows_left_ > 0) add_chunk(sequence);
  }
  while (prompt_rows_left_ > 0 && admit_next()) add_chunk(running_.back());
}

void Scheduler::fill_batch(std::span<const Part> parts) {
  for (auto* list : {&batch_.tokens, &batch_.sequences, &batch_.positions, &batch_.wanted})
    list->clear();
  batch_.lines = 0;
  batch_.columns = 0;
  for (const auto& [sequence, rows] : parts) {
    const std::int64_t end = sequence->lease->length + rows;
    for (std::int64_t position = end - rows; position < end; ++position) {
      if (sequence->logits || position + 1 == std::ssize(sequence->tokens))
        batch_.wanted.push_back(std::ssize(batch_.tokens));
      batch_.tokens.push_back(sequence->tokens[position]);
      batch_.sequences.push_back(batch_.lines);
      batch_.positions.push_back(position);
    }
    ++batch_.lines;
    batch_.columns = std::max(batch_.columns, ceil_div(end, page_tokens));
  }
  for (std::size_t group = 0; group < batch_.tables.size(); ++group) {
    std::vector<std::int64_t>& table = batch_.tables[group];
    table.assign(batch_.lines * batch_.columns, no_page);
    for (std::int64_t line = 0; line < batch_.lines; ++line) {
      std::ranges::copy(parts[line].sequence->lease->lines[group].pages,
                        table.begin() + line * batch_.columns);
    }
  }
}

void Scheduler::run_parts(std::span<const Part> parts) {
  std::span<float> logits;
  try {
    fill_batch(parts);
    ++counters_.steps;
    logits = decoder_.run(batch_);
  } catch (const std::exception& error) {
    if (parts.size() == 1) {
      send(*parts[0].sequence, {.finish = Finish::Error, .error = error.what()});
    } else {
      // A step writes only its own rows, so it can be repeated to find whose fault this was.
      for (const Part& part : parts) run_parts({&part, 1});
    }
    return;
  }
  for (const Part& part : parts) take_results(part, logits);
}

/// Removes the part's rows from the front of `logits`.
void Scheduler::take_results(const Part& part, std::span<float>& logits) {
  Sequence& sequence = *part.sequence;
  const std::int64_t start = sequence.lease->length;
  cache_.advance(*sequence.lease, std::span(sequence.tokens).first(start + part.rows));

  const std::int64_t width = decoder_.sizes().vocabulary;
  const std::int64_t picks = sequence.logits ? part.rows : sequence.pending() == 0 ? 1 : 0;
  const std::span own = logits.first(picks * width);
  logits = logits.subspan(own.size());
  if (sequence.logits) {
    std::ranges::copy(own, sequence.logits->values<float>().begin() + start * width);
    if (sequence.pending() == 0) send(sequence, {.finish = Finish::Stop});
  } else if (picks > 0) {
    try {
      add_token(sequence, sequence.sampler.next(own, distribution_));
    } catch (const Error& error) {
      send(sequence, {.finish = Finish::Error, .error = error.what()});
    }
  }
}

void Scheduler::add_token(Sequence& sequence, Token token) {
  sequence.tokens.push_back(token);
  ++counters_.generated_tokens;
  const bool is_end = !sequence.sampler.options().ignore_eos &&
                      std::ranges::count(vocabulary_.end_tokens, token) > 0;
  const bool is_full = std::ssize(sequence.tokens) > sequence.positions;
  std::string_view piece;
  if (!is_end && token < std::ssize(vocabulary_.pieces)) piece = vocabulary_.pieces[token];

  GenerationEvent event{token, sequence.text.add(piece, is_end || is_full)};
  if (is_full) event.finish = Finish::Length;
  if (is_end || sequence.text.has_stopped()) event.finish = Finish::Stop;
  send(sequence, std::move(event));
}

void Scheduler::send(Sequence& sequence, GenerationEvent event) {
  event.prompt_tokens = sequence.prompt_length;
  event.reused_tokens = sequence.reused;
  event.generated_tokens = sequence.generated();
  sequence.is_over = event.finish.has_value();
  outbox_.push_back({sequence.mailbox, std::move(event)});
}

void Scheduler::remove_ended() {
  for (Sequence& sequence : running_) {
    if (sequence.is_over) cache_.release(*sequence.lease);
  }
  for (std::list<Sequence>* sequences : {&running_, &waiting_}) {
    counters_.finished_requests += static_cast<std::int64_t>(
        sequences->remove_if([](const Sequence& sequence) { return sequence.is_over; }));
  }
}

void Scheduler::run() {
  if (!parts_.empty()) run_parts(parts_);
  remove_ended();
}

void Scheduler::end_all(Finish finish, const std::string& error) {
  for (std::list<Sequence>* sequences : {&running_, &waiting_}) {
    for (Sequence& sequence : *sequences) {
      if (!sequence.is_over) send(sequence, {.finish = finish, .error = error});
    }
  }
  remove_ended();
}

EngineStatistics Scheduler::statistics() const {
  EngineStatistics statistics = counters_;
  statistics.running = std::ssize(running_);
  statistics.waiting = std::ssize(waiting_);
  cache_.count_pages(statistics);
  return statistics;
}

}  // namespace tenon
