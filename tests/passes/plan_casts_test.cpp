#include "passes/plan_casts.h"

#include <algorithm>
#include <cmath>

#include "harness.h"
#include "ops/builtin.h"
#include "support/tensor_data.h"
#include "tenon/ir/builder.h"

namespace tenon::testing {
namespace {

using enum DType;
using Path = std::vector<DType>;

class Table final : public Target {
 public:
  explicit Table(bool (*supports)(DType, DType)) : supports_(supports) {}
  std::string kind() const override { return "table"; }
  bool has_cast(DType from, DType to) const override { return supports_(from, to); }

 private:
  bool (*supports_)(DType, DType);
};

const Table every_cast([](DType, DType) { return true; });
const Table no_cast([](DType, DType) { return false; });
const Table through_f32([](DType from, DType to) { return from == F32 || to == F32; });
const Table only_wider([](DType from, DType to) { return bytes_of(from) < bytes_of(to); });

/// The types along a chain after the pass, the source's first.
Path planned(const Path& chain, const Target& target, Roundings roundings = Roundings::Keep) {
  IrGraph graph(builtin_ops());
  Value* value = graph.add_input("x", {chain[0], {4}});
  for (const DType to : part(chain, 1)) value = Builder(graph).add("Cast", {value}, {{"to", to}});
  graph.add_output("y", value);
  plan_casts(graph, target, roundings);
  Path path{chain[0]};
  for (const Node* node : graph.body().nodes()) {
    if (node->is("Cast")) path.push_back(node->output()->dtype());
  }
  return path;
}

std::string text_of(const Path& path) {
  std::string text;
  for (const DType dtype : path) text += std::string(name_of(dtype)) + " ";
  return text;
}

/// Runs each cast on its own, on values at the edges of every type.
class StepByStep {
 public:
  const Tensor& operator()(const Path& path) {
    const auto known = results_.find(path);
    if (known != results_.end()) return known->second;
    return results_[path] =
               path.size() == 1 ? samples(path[0]) : cast((*this)(part(path, 0, -1)), path.back());
  }

 private:
  Tensor samples(DType dtype) {
    std::vector<double> edges{0, 0.3, 2.5, 1e-7, 1e-42, 1e-300, 65519, 1e39, INFINITY, NAN};
    for (const int bits : {0, 7, 8, 11, 15, 16, 24, 31, 32, 53, 62}) {
      const double power = std::ldexp(1, bits);
      edges.insert(edges.end(), {power - 1, power, power + 1, power * (1 + 0x1p-11 + 0x1p-30),
                                 power * (1 + 0x1p-8 + 0x1p-20)});
    }
    for (const double edge : std::vector(edges)) edges.push_back(-edge);
    const Tensor reals = tensor_of(F64, {std::ssize(edges)}, edges);
    return cast(is_float(dtype) ? reals : cast(reals, I64), dtype);
  }

  Tensor cast(const Tensor& x, DType to) {
    const Path key{x.dtype(), to};
    if (!casts_.contains(key)) {
      casts_.emplace(key, compile_text("input %x: " + std::string(name_of(x.dtype())) +
                                           "[n] %y = Cast(%x) {to = " + std::string(name_of(to)) +
                                           "} output %y",
                                       {.threads = 1, .opt_level = 0}));
    }
    return run(casts_.at(key), {x});
  }

  std::map<Path, Tensor> results_;
  std::map<Path, Model> casts_;
};

bool are_same(const Tensor& a, const Tensor& b) {
  for (int64_t i = 0; i < a.size(); ++i) {
    const double x = number_at(a, i);
    const double y = number_at(b, i);
    const bool same = is_float(a.dtype()) ? (std::isnan(x) && std::isnan(y)) ||
                                                (x == y && std::signbit(x) == std::signbit(y))
                                          : integer_at(a, i) == integer_at(b, i);
    if (!same) return false;
  }
  return a.dtype() == b.dtype();
}

bool has_step(const Path& chain, DType from, DType to) {
  return !std::ranges::search(chain, Path{from, to}).empty();
}

TEST(PlanCasts, EveryChainOfUpToFourTypesKeepsItsValuesUnderEveryTable) {
  const Path types{Bool, I8, U8, I16, U16, I32, U32, I64, U64, F16, BF16, F32, F64};
  std::vector<Path> chains{{}};
  for (std::size_t i = 0; chains[i].size() < 4; ++i) {
    for (const DType next : types) chains.push_back(concatenated(chains[i], {next}));
  }
  StepByStep values;
  for (const Path& chain : std::span(chains).subspan(1)) {
    for (const Table* table : {&every_cast, &no_cast, &through_f32, &only_wider}) {
      const Path path = planned(chain, *table);
      ASSERT_TRUE(path == chain || are_same(values(path), values(chain)))
          << text_of(chain) << "became " << text_of(path);
      for (std::size_t i = 1; i < path.size(); ++i) {
        ASSERT_NE(path[i - 1], path[i]) << text_of(chain);
        ASSERT_TRUE(table->has_cast(path[i - 1], path[i]) || has_step(chain, path[i - 1], path[i]))
            << text_of(chain) << "became " << text_of(path);
      }
    }
  }
}

TEST(PlanCasts, TheTableDecidesWhichShortcutsThereAre) {
  EXPECT_EQ(planned({BF16, F32, F16}, every_cast), (Path{BF16, F16}));
  EXPECT_EQ(planned({BF16, F32, F16}, through_f32), (Path{BF16, F32, F16}));
  EXPECT_EQ(planned({BF16, F64, F32, F16}, through_f32), (Path{BF16, F32, F16}));
  EXPECT_EQ(planned({F16, F32, F64, F16}, no_cast), (Path{F16}));
  EXPECT_EQ(planned({I32, I32, F32, F32}, no_cast), (Path{I32, F32}));
  EXPECT_EQ(planned({I64, I32, I8}, every_cast), (Path{I64, I8}));
  EXPECT_EQ(planned({F32, F16, F32, F16}, every_cast), (Path{F32, F16}));
}

TEST(PlanCasts, OnlyFloatRoundingsCanBeDropped) {
  EXPECT_EQ(planned({F32, F16, F32}, every_cast), (Path{F32, F16, F32}));
  EXPECT_EQ(planned({F32, F16, F32}, every_cast, Roundings::Drop), (Path{F32}));
  EXPECT_EQ(planned({F64, F32, F16}, through_f32, Roundings::Drop), (Path{F64, F32, F16}));
  for (const Path& chain :
       {Path{F32, I32, F32}, {F32, Bool, F32}, {I32, I8, I32}, {I32, F16, I32}}) {
    EXPECT_EQ(planned(chain, every_cast, Roundings::Drop), chain);
  }
}

TEST(PlanCasts, AChainEndsAtAValueWithOtherUsersButNotAtADanglingCast) {
  const std::string input = "input %x: f16[4]";
  const std::string widen = "%a = Cast(%x) {to = f32}";
  const std::string dangling = "%dangling = Cast(%a) {to = i8}";
  const std::string rest = "%b = Cast(%a) {to = f16} %y = Neg(%b) output %y";
  EXPECT_TRUE(rewrites({"plan_casts"}, input, widen + dangling + rest, "%y = Neg(%x) output %y"));
  EXPECT_TRUE(
      rewrites({"plan_casts"}, input + widen, dangling + rest + " output %a", rest + " output %a"));
}

}  // namespace
}  // namespace tenon::testing
