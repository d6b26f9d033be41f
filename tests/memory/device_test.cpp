// Plans for a device with its own memory and several streams: which transfers stay, and which
// launches run side by side.
#include <algorithm>

#include "harness.h"
#include "memory/checker/checker.h"
#include "memory/partition.h"
#include "support/error.h"
#include "support/text.h"
#include "tenon/ir/op.h"

namespace tenon::testing {
namespace {

/// The nodes keep the order in which they are written.
class DevicePlan {
 public:
  explicit DevicePlan(const std::string& body, int streams = 4) : graph_(graph_from(body)) {
    constexpr Memories memories = Memories::HostAndDevice;
    bind_collectives(graph_, false, memories);
    insert_copies(graph_, memories);
    plan_ = assign_buffers(graph_, Copies::Eliminate, memories);
    assign_streams(graph_, plan_, streams);
    pack_arenas(graph_, plan_, Reuse::WhenDead);
    check();
  }

  void check() const { check_plan(graph_, plan_); }

  /// The copies that stay: "x>host y>device".
  std::string copies() const {
    std::vector<std::string> words;
    for (const Node* node : all_nodes(graph_.body())) {
      if (!plan_.copies.contains(node)) continue;
      const bool to_host = plan_.buffer(node->output()).kind == Buffer::Kind::Host;
      words.push_back(node->output()->name + (to_host ? ">host" : ">device"));
    }
    return join(words, " ");
  }

  std::string reasons() const {
    return join(plan_.copies, "\n", [](const auto& copy) { return copy.second; });
  }

  /// Each launch with its stream, and what it waits for: "a0 b1(a)".
  std::string launches() const {
    const auto name = [](const Node* node) { return node->output()->name; };
    std::vector<std::string> words;
    for (const Node* node : all_nodes(graph_.body())) {
      if (!plan_.launches.contains(node)) continue;
      const QueuedLaunch& launch = plan_.launches.at(node);
      words.push_back(name(node) + std::to_string(launch.stream));
      if (!launch.after.empty()) words.back() += "(" + join(launch.after, ",", name) + ")";
    }
    return join(words, " ");
  }

  const Node* step(const std::string& result) const {
    const std::vector<Node*> nodes = all_nodes(graph_.body());
    return *std::ranges::find_if(nodes, [&](const Node* node) {
      return plan_.is_kernel(*node) && node->output()->name == result;
    });
  }
  QueuedLaunch& launch(const std::string& result) { return plan_.launches.at(step(result)); }
  int64_t arena_bytes() const {
    return plan_.blocks.at(&graph_.body())[0].arena_bytes[0].constant();
  }

 private:
  IrGraph graph_;
  MemoryPlan plan_;
};

TEST(Placement, AHostKernelHasATransferOnEitherSide) {
  const DevicePlan plan(R"(input %x: f32[1,n,4]
    %a = Neg(%x)
    %h = Cumulate(%a) {combine = "sum"}
    %y = Abs(%h)
    %z = Neg(%h)
    output %y output %z)");
  EXPECT_EQ(plan.copies(), "a>host h>device");
  EXPECT_TRUE(
      contains(plan.reasons(), "(Cumulate) runs on the host, and node \"a\" (Neg) works in"));
}

TEST(Placement, ValuesBetweenHostKernelsStayOnTheHost) {
  const DevicePlan plan(R"(input %x: f32[1,n,4]
    %a = Cumulate(%x) {combine = "sum"}
    %moved = TensorMove(%a)
    %b = Cumulate(%moved) {combine = "sum"}
    %c = Cumulate(%x) {combine = "product"}
    %both = Concat(%b, %c) {axis = 1}
    %y = Cumulate(%both) {combine = "sum"}
    output %y)");
  EXPECT_EQ(plan.copies(), "x>host y>device");
  EXPECT_TRUE(contains(plan.reasons(), "the input \"x\" lies in the device's memory"));
}

TEST(Placement, AValueThatBothSidesReadDoesNotComeBack) {
  const DevicePlan plan(R"(input %x: f32[1,n,4]
    %a = Cumulate(%x) {combine = "sum"}
    %y = Neg(%a)
    %z = Cumulate(%a) {combine = "sum"}
    output %y output %z)");
  EXPECT_EQ(plan.copies(), "x>host a>device z>device");
}

TEST(Placement, AHostKernelReadsAConstantWhereItLies) {
  const DevicePlan plan(R"(
    %c = Constant() {value = f32[1,2,1](1, 2)}
    %y = Cumulate(%c) {combine = "sum"}
    output %y)");
  EXPECT_EQ(plan.copies(), "y>device");
}

TEST(Placement, ALoopCarriesItsValuesOnTheDevice) {
  const DevicePlan plan(R"(input %x: f32[1,8,4]
    symbol i from 0 to 3
    %y = Loop(%x) {binds = [i], trips = 3} region {
      input %v: f32[1,8,4]
      %w = Cumulate(%v) {combine = "sum"}
      output %w
    }
    output %y)");
  EXPECT_EQ(plan.copies(), "x>device v>host w>device y>device");
}

TEST(Placement, ACollectiveNeedsNoStagingBesidesItsTransfers) {
  const DevicePlan plan(R"(input %x: f32[4,8]
    %a = Abs(%x)
    %g = AllGather(%a) {ranks = 2}
    %y = Neg(%g)
    output %y)");
  EXPECT_EQ(plan.copies(), "a>host g>device");
}

std::string three_branches(const std::string& shape) {
  return "input %x: f32[" + shape + R"(]
    %n = Abs(%x)
    %q = Neg(%n)
    %k = Exp(%n)
    %r = Neg(%k)
    %v = Relu(%n)
    %y = Max(%q, %r)
    %z = Max(%y, %v)
    output %z)";
}

TEST(Streams, TheLongestPathKeepsItsStream) {
  for (const char* shape : {"4,8", "n,8"})
    EXPECT_EQ(DevicePlan(three_branches(shape)).launches(), "n0 q1(n) k0 r0 v2(n) y0(q) z0(v)");
}

TEST(Streams, NoMoreAreUsedThanTheTargetHas) {
  EXPECT_EQ(DevicePlan(three_branches("4,8"), 2).launches(), "n0 q1(n) k0 r0 v1 y0(q) z0(v)");
  EXPECT_EQ(DevicePlan(three_branches("4,8"), 1).launches(), "");
}

TEST(Streams, KernelsThatFillTheDeviceRunAlone) {
  const DevicePlan plan(three_branches("4096,4096"));
  EXPECT_EQ(plan.launches(), "n0 q0 k0 r0 v0 y0 z0");
  EXPECT_EQ(plan.arena_bytes(), DevicePlan(three_branches("4096,4096"), 1).arena_bytes());
}

TEST(Streams, AnEventThatAnotherImpliesIsLeftOut) {
  const DevicePlan plan(R"(input %x: f32[8]
    %a = Abs(%x)
    %b = Neg(%a)
    %c = Neg(%b)
    %d = Exp(%b)
    %e = Add(%a, %d)
    %f = Neg(%c)
    %g = Neg(%f)
    %y = Add(%g, %e)
    output %y)");
  EXPECT_EQ(plan.launches(), "a0 b0 c0 d1(b) e1 f0 g0 y0(e)");
}

TEST(Streams, TheOperandsOfAConcatAreWrittenSideBySide) {
  const DevicePlan plan(R"(input %x: f32[n,8]
    %a = Abs(%x)
    %b = Neg(%x)
    %both = Concat(%a, %b) {axis = 1}
    %y = Neg(%both)
    output %y)");
  EXPECT_EQ(plan.launches(), "a0 b1 y0(b)");
}

TEST(Streams, WritersOfABufferThatGrowsTakeTurns) {
  DevicePlan plan(R"(input %x: f32[1,n,4] input %w: f32[1,n,4]
    %both = Concat(%x, %w) {axis = 1}
    %y = Cumulate(%both) {combine = "sum"}
    output %y)");
  EXPECT_EQ(plan.launches(), "x0 w0 y0");
  plan.launch("w").stream = 1;
  EXPECT_TRUE(contains(error_from([&] { plan.check(); }), "may write memory while"));
}

TEST(Streams, AnUpdateInPlaceWaitsForTheReadersOfTheOldValue) {
  DevicePlan plan(R"(input %x: f32[4,8] input %at: i64[1,1] input %row: f32[1,8]
    %a = Abs(%x)
    %y = Neg(%a)
    %b = Neg(%row)
    %c = Neg(%b)
    %d = Neg(%c)
    %u = ScatterND(%a, %at, %d)
    output %y output %u)");
  EXPECT_EQ(plan.launches(), "a0 y0 b1 c1 d1 u0(d)");
  plan.launch("u") = {1, {plan.step("a")}};
  EXPECT_TRUE(contains(error_from([&] { plan.check(); }), "may write memory while"));
}

TEST(Streams, WaitingForALaterLaunchIsCaught) {
  DevicePlan plan(three_branches("4,8"));
  plan.launch("q").after.push_back(plan.step("v"));
  EXPECT_TRUE(contains(error_from([&] { plan.check(); }), "no earlier launch"));
}

TEST(Streams, ManyBranchesAddOnlyAFewBuffersToTheArena) {
  std::string body = "input %x: f32[16,16]\n";
  for (int i = 0; i < 500; ++i)
    body +=
        fmt::format("%a{0} = Neg(%x) %b{0} = ReduceSum(%a{0}) {{axes = [0]}} output %b{0}\n", i);
  const DevicePlan plan(body);
  EXPECT_TRUE(contains(plan.launches(), "a33 b33"));
  EXPECT_LE(plan.arena_bytes(), 17 * DevicePlan(body, 1).arena_bytes());
}

}  // namespace
}  // namespace tenon::testing
