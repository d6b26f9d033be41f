#include "rewrite/rewriter.h"

#include "harness.h"

namespace tenon::testing {
namespace {

class OtherTarget final : public Target {
 public:
  explicit OtherTarget(std::string kind) : kind_(std::move(kind)) {}
  std::string kind() const override { return kind_; }
  bool has_cast(DType /*from*/, DType /*to*/) const override { return true; }

 private:
  std::string kind_;
};

struct Counts {
  int asked = 0;
  int built = 0;
  int tried = 0;
};

const char* const two_relus =
    "input %x: f32[4] %a = Exp(%x) %b = Relu(%a) %c = Relu(%b) %d = Neg(%c) output %d";

/// Runs, twice, a rule for "cpu" that drops the second of two Relus.
Counts count_on(const std::string& kind, const std::string& expected) {
  Counts counts;
  RuleSet rules;
  RuleDefinition& definition = rules.add(Phase::Fuse, "double_relu", [&] {
    ++counts.built;
    const Pattern inner = any([&](const Value& value) {
      ++counts.tried;
      return value.producer() != nullptr && value.producer()->is("Relu");
    });
    return Rule(op("Relu", {inner})).replace([=](const Match& m) { return m[inner]; });
  });
  definition.serves = [&, serves = definition.only_for("cpu").serves](const Target& target) {
    ++counts.asked;
    return serves(target);
  };

  IrGraph graph = graph_from(two_relus);
  const OtherTarget target(kind);
  const Rewriter rewriter(rules, graph.ops(), target);
  RewriteLog log;
  rewriter.run(graph, Phase::Fuse, log);
  rewriter.run(graph, Phase::Fuse, log);
  EXPECT_TRUE(is_graph(std::move(graph), expected));
  return counts;
}

TEST(Rewriter, ARuleIsBuiltOnceAndTriedOnlyAtItsRootOperator) {
  const Counts counts =
      count_on("cpu", "input %x: f32[4] %a = Exp(%x) %b = Relu(%a) %d = Neg(%b) output %d");
  EXPECT_EQ(counts.asked, 1);
  EXPECT_EQ(counts.built, 1);
  // Both Relus in the first sweep, and the one that is left in each of two more.
  EXPECT_EQ(counts.tried, 4);
}

TEST(Rewriter, OnATargetThatARuleDoesNotServeItBuildsAndMatchesNothing) {
  for (const char* kind : {"gpu", ""}) {
    const Counts counts = count_on(kind, two_relus);
    EXPECT_EQ(counts.asked, 1);
    EXPECT_EQ(counts.built, 0);
    EXPECT_EQ(counts.tried, 0);
  }
}

}  // namespace
}  // namespace tenon::testing
