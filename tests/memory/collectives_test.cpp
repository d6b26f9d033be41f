// Faults planted in a plan with a collective. The random graphs have none, since they must run.
#include <algorithm>

#include "compiler/definitions.h"
#include "compiler/pipeline.h"
#include "harness.h"
#include "ir/editing.h"
#include "memory/checker/checker.h"

namespace tenon::testing {
namespace {

/// The gathering of `a` is under way while `p` and `q` are computed, and is waited for before `y`.
constexpr const char* overlapping = R"(input %x: f32[4,8]
  %a = Abs(%x)
  %g = AllGather(%a) {ranks = 2}
  %p = Neg(%x)
  %q = Abs(%p)
  %y = Neg(%g)
  output %y output %q)";

class PlantedFaultsAroundACollective : public ::testing::Test {
 protected:
  /// Plans the nodes as they are written, and checks the plan.
  void plan(const std::string& body) {
    compilation_.emplace(graph_from(body));
    const Options options;
    Pipeline(options, host_backend(), graph().ops(), rules_for(options, host_backend()))
        .run(*compilation_, {"check_plan"});
  }

  IrGraph& graph() { return compilation_->graph; }
  MemoryPlan& memory() { return compilation_->memory; }
  Block& block() { return memory().blocks.at(&graph().body())[0]; }
  const Node* collective() { return collectives_in(graph())[0]; }
  const Node*& wait() { return memory().waits.at(collective()); }

  const Node* step(const std::string& result) {
    return *std::ranges::find_if(block().nodes, [&](const Node* node) {
      return memory().is_kernel(*node) && node->output()->name == result;
    });
  }
  int buffer_of(const Value* value) { return memory().place(value).buffer; }

  std::string complaint(void (*check)(const IrGraph&, const MemoryPlan&)) {
    return error_from([&] { check(graph(), memory()); });
  }

 private:
  std::optional<Compilation> compilation_;
};

TEST_F(PlantedFaultsAroundACollective, ReadingTheResultBeforeTheWait) {
  plan(overlapping);
  ASSERT_EQ(wait(), step("y"));
  wait() = &graph().body().yield();
  EXPECT_TRUE(contains(complaint(check_plan), "which is under way"));
}

TEST_F(PlantedFaultsAroundACollective, WritingEitherBufferBeforeTheWait) {
  plan(overlapping);
  for (const Value* victim : {collective()->input(), collective()->output()}) {
    memory().places.at(step("p")->output()).buffer = buffer_of(victim);
    EXPECT_TRUE(contains(complaint(check_collectives), "which is under way"));
  }
}

TEST_F(PlantedFaultsAroundACollective, ReusingTheOperandsRoomBeforeTheWait) {
  plan(overlapping);
  // `a` and `p` start at one address, and the other buffers are piled on both.
  std::vector<Allocation>& arena = block().fixed;
  std::ranges::partition(arena, [&](const Allocation& allocation) {
    return allocation.buffer == buffer_of(collective()->input()) ||
           allocation.buffer == buffer_of(step("p")->output());
  });
  for (int i = 0; i < std::ssize(arena); ++i)
    arena[i].above = i < 2 ? std::vector<int>() : std::vector{i - 2, i - 1};
  EXPECT_TRUE(contains(complaint(check_plan), "may overlap another live one"));

  wait() = *std::next(std::ranges::find(block().nodes, collective()));
  EXPECT_EQ(complaint(check_plan), "no error");
}

TEST_F(PlantedFaultsAroundACollective, WaitingPastALoop) {
  plan(R"(input %x: f32[4,8]
    symbol i from 0 to 3
    %g = AllGather(%x) {ranks = 2}
    %q = Loop(%x) {binds = [i], trips = 3} region { input %v: f32[4,8] %w = Neg(%v) output %w }
    %y = Neg(%g)
    output %y output %q)");
  ASSERT_TRUE(wait()->is("Loop"));
  wait() = step("y");
  EXPECT_TRUE(contains(complaint(check_plan), "is not waited for in time"));
}

TEST_F(PlantedFaultsAroundACollective, BindingAPersistentRequestToMemoryThatMoves) {
  const std::string moves = "is bound to an address that moves";
  plan(overlapping);
  std::swap(block().fixed, block().arena);
  EXPECT_TRUE(contains(complaint(check_plan), moves));

  plan(overlapping);
  memory().places.at(collective()->input()).buffer = buffer_of(graph().body().parameters()[0]);
  EXPECT_TRUE(contains(complaint(check_collectives), moves));

  plan(overlapping);
  memory().places.at(collective()->output()).layout.offset = Size::symbol("n");
  EXPECT_TRUE(contains(complaint(check_collectives), moves));
}

}  // namespace
}  // namespace tenon::testing
