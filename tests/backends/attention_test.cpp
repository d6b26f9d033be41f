// Fused attention against plain loops, at awkward sizes.
#include <fmt/core.h>

#include <cmath>

#include "harness.h"

namespace tenon::testing {
namespace {

class Attention : public EveryVectorWidth {};
INSTANTIATE_TEST_SUITE_P(, Attention, Attention::targets());

struct Sizes {
  int64_t queries, keys, depth, features;
};

/// Two heads of queries share one of keys [keys, depth], values and mask.
std::vector<double> plain_attention(const Sizes& s, const std::vector<Tensor>& inputs,
                                    bool is_causal) {
  const std::vector<double> q = values_in(inputs[0]);
  const std::vector<double> k = values_in(inputs[1]);
  const std::vector<double> v = values_in(inputs[2]);
  const std::vector<double> mask = values_in(inputs[3]);
  std::vector<double> y(2 * s.queries * s.features);
  for (int64_t row = 0; row < 2 * s.queries; ++row) {
    const int64_t query = row % s.queries;
    std::vector<double> weights(is_causal ? std::max<int64_t>(query + s.keys - s.queries + 1, 0)
                                          : s.keys);
    double total = 0;
    for (int64_t key = 0; key < std::ssize(weights); ++key) {
      for (int64_t i = 0; i < s.depth; ++i)
        weights[key] += q[row * s.depth + i] * k[key * s.depth + i];
      total += weights[key] = std::exp(weights[key] / 2 + mask[query * s.keys + key]);
    }
    for (int64_t i = 0; i < std::ssize(weights) * s.features; ++i) {
      y[row * s.features + i % s.features] += weights[i / s.features] / total * v[i];
    }
  }
  return y;
}

template <class Extent>
std::string graph_for(Extent queries, Extent keys, Extent depth, Extent features, bool is_causal,
                      bool copies_keys) {
  return fmt::format(
      R"(input %q: f32[2,{0},{2}] input %k: f32[{1},{2}] input %v: f32[{1},{3}] input %mask: f32[{0},{1}]
    %view = Transpose(%k) {{perm = [1,0]}}
    %copy = TensorMove(%view) {{pinned = 1}}
    %y = Attention(%q, %{5}, %v, %mask) {{scale = 0.5, causal = {4}, causal_offset = {1} - {0}, zero_masked_rows = 1}}
    output %y)",
      queries, keys, depth, features, is_causal ? 1 : 0, copies_keys ? "copy" : "view");
}

void expect_right(const Model& model, const Sizes& s, bool is_causal) {
  const std::vector inputs{random_tensor({2, s.queries, s.depth}),
                           random_tensor({s.keys, s.depth}, DType::F32, 1),
                           random_tensor({s.keys, s.features}, DType::F32, 2),
                           random_tensor({s.queries, s.keys}, DType::F32, 3)};
  EXPECT_TRUE(is_close(run(model, inputs), plain_attention(s, inputs, is_causal)))
      << s.queries << " queries, " << s.keys << " keys, depth " << s.depth << ", causal "
      << is_causal;
}

TEST_P(Attention, SymbolicSizes) {
  for (const auto& [is_causal, copies_keys] :
       {std::pair{false, false}, {true, false}, {false, true}}) {
    const Model model = compile(graph_for("s", "t", "d", "f", is_causal, copies_keys));
    for (const int64_t queries : {0, 1, 2, 3, 7, 37}) {
      for (const int64_t keys : {0, 1, 5, 17, 67, 163}) {
        for (const int64_t depth : {0, 1, 19})
          expect_right(model, {queries, keys, depth, 65 - 3 * depth}, is_causal);
      }
    }
  }
}

TEST_P(Attention, FixedSizes) {
  for (const Sizes& s :
       std::vector<Sizes>{{1, 1, 1, 1}, {1, 64, 32, 32}, {13, 65, 16, 7}, {32, 32, 64, 64}}) {
    for (const bool is_causal : {false, true}) {
      expect_right(compile(graph_for(s.queries, s.keys, s.depth, s.features, is_causal, false)), s,
                   is_causal);
    }
  }
}

}  // namespace
}  // namespace tenon::testing
