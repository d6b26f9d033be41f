// The scheduler and the pages. It needs no compiler, and also runs under ThreadSanitizer.
#include <poll.h>

#include <random>

#include "fake_decoder.h"

namespace tenon::testing {
namespace {

using Tokens = std::vector<Token>;
using Windows = std::vector<std::int64_t>;

struct Rig {
  explicit Rig(const Windows& windows, const EngineOptions& options = {})
      : decoder(new FakeDecoder(windows)),
        engine(EngineThread::start(std::unique_ptr<Decoder>(decoder), {}, options)) {}

  GenerationEvent last_event(const Tokens& prompt, std::int64_t count = 1) const {
    return engine.submit(prompt, {.max_tokens = count, .seed = 0}).wait_for_all().back();
  }
  /// Holds the engine inside a step, so that the requests which follow arrive together.
  Generation block() const {
    decoder->is_gated = true;
    Generation blocker = engine.submit({0}, {.max_tokens = 1});
    while (engine.statistics().running == 0) std::this_thread::yield();
    return blocker;
  }

  FakeDecoder* decoder;
  Engine engine;
};

Tokens random_tokens(std::size_t count, unsigned seed = 0) {
  std::mt19937 random(seed);
  Tokens tokens(count);
  for (Token& token : tokens) token = random() % FakeDecoder::bad_token;
  return tokens;
}

Tokens joined(Tokens front, const Tokens& back) {
  front.insert(front.end(), back.begin(), back.end());
  return front;
}

Tokens tokens_in(const std::vector<GenerationEvent>& events) {
  Tokens tokens;
  for (const GenerationEvent& event : events) {
    if (event.token) tokens.push_back(*event.token);
  }
  return tokens;
}

/// Its prompts are cut from a few texts, or go on from its last answer.
void act_as_client(const Engine& shared, const Windows& windows, unsigned seed) {
  const Rig alone(windows, {.max_running = 1, .reuse_prefixes = false});
  std::mt19937 random(seed);
  Tokens history;
  for (int turn = 0; turn < 8; ++turn) {
    if (history.size() > 230 || random() % 3 > 0) history = random_tokens(random() % 230, turn % 2);
    const Tokens prompt = joined(history, random_tokens(1 + random() % 9, random()));
    const GenerationOptions options{.max_tokens = 1 + random() % 140, .seed = random() % 2};
    const Tokens expected = tokens_in(alone.engine.submit(prompt, options).wait_for_all());

    Generation request = shared.submit(prompt, options);
    const unsigned fate = random() % 6;
    Tokens answer = fate == 0 ? Tokens() : tokens_in(request.wait());
    if (fate <= 1) continue;  // dropped
    if (fate == 2) request.cancel();
    answer = joined(answer, tokens_in(request.wait_for_all()));
    ASSERT_LE(answer.size(), expected.size());
    ASSERT_EQ(answer,
              fate == 2 ? Tokens(expected.data(), expected.data() + answer.size()) : expected);
    history = joined(prompt, answer);
  }
}

TEST(Generation, AnAnswerIsTheSameAloneAndAmongRequestsThatComeAndGo) {
  const std::vector<Windows> models{{0}, {70}, {0, 65}, {1, 130, 0}, {64}};
  std::mt19937 random(0);
  std::int64_t reused = 0;
  for (unsigned round = 0; round < 30; ++round) {
    SCOPED_TRACE(round);
    const Windows& windows = models[round % models.size()];
    const auto below = [&](int end) { return static_cast<std::int64_t>(random() % end); };
    const Rig rig(windows, {.cache_bytes = (6 + below(12)) * std::ssize(windows),
                            .max_running = 1 + below(5),
                            .step_rows = 1 + below(200),
                            .shared_step_rows = 1 + below(100),
                            .kept_tokens = below(800)});
    std::vector<std::jthread> clients;
    for (int i = 0; i < 5; ++i) clients.emplace_back(act_as_client, rig.engine, windows, random());
    clients.clear();
    // Only a cache that has lost no page and no promise admits this.
    EXPECT_EQ(rig.engine.submit({1}).wait_for_all().back().finish, Finish::Length);
    const EngineStatistics end = rig.engine.statistics();
    EXPECT_EQ(end.used_pages + end.running + end.waiting, 0);
    EXPECT_EQ(end.finished_requests, 41);
    reused += end.reused_tokens;
  }
  EXPECT_GT(reused, 10'000);
}

TEST(Generation, TheNextTurnReusesThePromptAndTheAnswer) {
  for (const Windows& windows : {Windows{0}, {70}, {0, 20}}) {
    const Rig rig(windows, {.kept_tokens = 0});
    const Tokens prompt = random_tokens(100);
    const Tokens answer = tokens_in(rig.engine.submit(prompt, {.max_tokens = 230}).wait_for_all());
    EXPECT_EQ(rig.last_event(joined(prompt, answer)).reused_tokens, 320);
  }
}

TEST(Generation, APromptThatIsAllInTheCacheStillComputesItsLastPage) {
  const Rig rig({0, 20});
  EXPECT_EQ(rig.last_event(random_tokens(192)).reused_tokens, 0);
  EXPECT_EQ(rig.last_event(random_tokens(192)).reused_tokens, 128);
}

TEST(Generation, RequestsThatArriveTogetherShareTheirPrefix) {
  const Rig rig({0}, {.cache_bytes = 4 + 8});
  const Generation blocker = rig.block();
  std::vector<Generation> requests;
  for (Token i = 0; i < 8; ++i)
    requests.push_back(rig.engine.submit(joined(random_tokens(256), {i}), {.max_tokens = 9}));
  rig.decoder->is_gated = false;
  for (Generation& request : requests) request.wait_for_all();
  EXPECT_EQ(rig.engine.statistics().reused_tokens, 7 * 256);
  EXPECT_EQ(std::ranges::count(rig.decoder->rows_of_steps, 8), 8);
}

TEST(Generation, ALongPromptGoesInChunksBetweenOtherTokens) {
  const Rig rig({0}, {.step_rows = 300, .shared_step_rows = 100});
  const Generation blocker = rig.block();
  const Generation first = rig.engine.submit(random_tokens(350, 1), {.max_tokens = 3});
  Generation second = rig.engine.submit(random_tokens(900, 2), {.max_tokens = 2});
  rig.decoder->is_gated = false;
  second.wait_for_all();
  EXPECT_EQ(rig.decoder->rows_of_steps, (Windows{1, 300, 300, 101, 101, 300, 150, 1}));
}

TEST(Generation, OnlyTheLowestPagesAreTouched) {
  const Rig windowed({100});
  EXPECT_EQ(windowed.last_event({1}, 5000).generated_tokens, 999);
  EXPECT_EQ(windowed.decoder->highest_page, 3);  // the window's three, and the prompt's

  const Rig rig({0}, {.kept_tokens = 5 * page_tokens});
  for (unsigned seed = 0; seed < 20; ++seed) rig.last_event(random_tokens(130, seed));
  EXPECT_EQ(rig.engine.statistics().kept_pages, 5);
  EXPECT_EQ(rig.decoder->highest_page, 7);
  EXPECT_EQ(rig.last_event(random_tokens(130, 18)).reused_tokens, 128);
  EXPECT_EQ(rig.last_event(random_tokens(130, 16)).reused_tokens, 0);
}

TEST(Generation, WhatCanNeverFitIsRefusedAtOnce) {
  const Rig rig({0, 10}, {.cache_bytes = 5 + 2});
  EXPECT_THROW(rig.engine.submit(random_tokens(1000)), RequestTooLong);
  EXPECT_THROW(rig.engine.submit(random_tokens(321)), RequestTooLong);
  EXPECT_THROW(rig.last_event(random_tokens(300), 22), RequestTooLong);
  EXPECT_EQ(rig.last_event(random_tokens(300), 21).generated_tokens, 21);
  EXPECT_EQ(rig.engine.submit(random_tokens(300)).wait_for_all().size(), 21);
}

TEST(Generation, AFullQueueHasRoomAfterACancellation) {
  const Rig rig({0}, {.max_running = 1, .max_waiting = 1});
  const Generation blocker = rig.block();
  Generation waiting = rig.engine.submit({1});
  EXPECT_THROW(rig.engine.submit({2}), QueueFull);
  EXPECT_EQ(rig.engine.statistics().waiting, 1);
  waiting.cancel();
  rig.decoder->gate.release();
  const std::vector<GenerationEvent> events = waiting.wait_for_all();
  ASSERT_EQ(events.size(), 1);
  EXPECT_EQ(events[0].finish, Finish::Cancelled);
  EXPECT_NO_THROW(rig.engine.submit({2}));
}

TEST(Generation, AFailureEndsOnlyTheRequestThatCausedIt) {
  const Rig rig({0});
  const GenerationOptions options{.max_tokens = 20, .seed = 1};
  const Tokens expected = tokens_in(rig.engine.submit({1, 2}, options).wait_for_all());
  const Generation blocker = rig.block();
  Generation failing = rig.engine.submit({FakeDecoder::bad_token});
  Generation good = rig.engine.submit({1, 2}, options);
  Generation spoilt = rig.engine.submit({FakeDecoder::nan_token});
  rig.decoder->is_gated = false;
  EXPECT_EQ(failing.wait().back().error, "a bad token");
  EXPECT_EQ(spoilt.wait().back().error, "the model gave a logit that is NaN or infinite");
  EXPECT_EQ(tokens_in(good.wait_for_all()), expected);
  EXPECT_EQ(rig.engine.statistics().used_pages, 0);
  EXPECT_THROW(rig.engine.logits({FakeDecoder::bad_token}), Error);
}

TEST(Generation, TheDescriptorIsReadableWhileThereAreEvents) {
  const Rig rig({0});
  Generation request = rig.block();
  pollfd watched{request.descriptor(), POLLIN};
  EXPECT_EQ(poll(&watched, 1, 0), 0);
  rig.decoder->gate.release();
  EXPECT_EQ(poll(&watched, 1, -1), 1);
  EXPECT_EQ(request.take().size(), 1);
  EXPECT_EQ(poll(&watched, 1, 0), 0);
  EXPECT_TRUE(request.wait().empty());
}

TEST(Generation, ClosingInterruptsAStepAndCancelsEveryRequest) {
  const Rig rig({0});
  Generation running = rig.block();
  Generation waiting = rig.engine.submit({1});
  const std::jthread rival([&] { rig.engine.close(); });
  rig.engine.close();
  EXPECT_EQ(running.take().back().finish, Finish::Cancelled);
  EXPECT_EQ(waiting.take().back().finish, Finish::Cancelled);
  EXPECT_THROW(rig.engine.submit({1}), Error);
}

}  // namespace
}  // namespace tenon::testing
