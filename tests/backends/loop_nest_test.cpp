// Elementwise chains, reductions, normalisations and gathers against plain loops, at awkward sizes.
#include <fmt/core.h>

#include <algorithm>
#include <cmath>
#include <numeric>

#include "harness.h"

namespace tenon::testing {
namespace {

using Row = std::vector<double>;

class LoopNests : public EveryVectorWidth {
 protected:
  /// Checks `body`, which makes %y of a matrix %x, with symbolic sizes and with fixed ones.
  static void expect_on_matrices(const std::string& body,
                                 const std::function<Row(const Row&, int64_t, int64_t)>& plain) {
    const auto compiled = [&](auto rows, auto columns) {
      return compile(fmt::format("input %x: f32[{},{}]\n{}\noutput %y", rows, columns, body));
    };
    const auto expect = [&](const Model& model, int64_t rows, int64_t columns) {
      const Tensor x = random_tensor({rows, columns});
      EXPECT_TRUE(is_close(run(model, {x}), plain(values_in(x), rows, columns)))
          << rows << " x " << columns;
    };
    const Model symbolic = compiled("rows", "columns");
    for (const int64_t rows : {0, 1, 2, 17}) {
      for (const int64_t columns : {0, 1, 3, 4, 5, 8, 9, 16, 17, 61, 64, 65, 2049})
        expect(symbolic, rows, columns);
    }
    for (const auto& [rows, columns] :
         {std::pair{0, 5}, {5, 0}, {1, 1}, {1, 17}, {67, 1}, {3, 65}, {2, 70001}}) {
      expect(compiled(rows, columns), rows, columns);
    }
  }

  static void expect_on_rows(const std::string& body, const std::function<Row(Row)>& plain) {
    expect_on_matrices(body, [&](const Row& x, int64_t rows, int64_t columns) {
      Row y;
      for (int64_t i = 0; i < rows; ++i)
        y = concatenated(y, plain(part(x, i * columns, (i + 1) * columns)));
      return y;
    });
  }
};
INSTANTIATE_TEST_SUITE_P(, LoopNests, LoopNests::targets());

double total(const Row& row) { return std::accumulate(row.begin(), row.end(), 0.0); }

TEST_P(LoopNests, ElementwiseChain) {
  expect_on_rows("%a = Exp(%x) %b = Mul(%a, %x) %c = Less(%b, %x) %y = Where(%c, %a, %b)",
                 [](Row row) {
                   for (double& x : row) x = std::exp(x) * x < x ? std::exp(x) : std::exp(x) * x;
                   return row;
                 });
}

TEST_P(LoopNests, Transpose) {
  expect_on_matrices("%y = Transpose(%x) {perm = [1,0]}",
                     [](const Row& x, int64_t rows, int64_t columns) {
                       Row y(x.size());
                       for (int64_t i = 0; i < std::ssize(x); ++i)
                         y[i % columns * rows + i / columns] = x[i];
                       return y;
                     });
}

TEST_P(LoopNests, RowReductions) {
  expect_on_rows("%y = ReduceSum(%x) {axes = [1]}", [](const Row& row) { return Row{total(row)}; });
  expect_on_rows("%y = ReduceMax(%x) {axes = [1]}", [](const Row& row) {
    return Row{row.empty() ? -INFINITY : std::ranges::max(row)};
  });
}

TEST_P(LoopNests, ColumnAndWholeReductions) {
  expect_on_matrices("%y = ReduceSum(%x) {axes = [0]}", [](const Row& x, int64_t, int64_t columns) {
    Row y(columns);
    for (int64_t i = 0; i < std::ssize(x); ++i) y[i % columns] += x[i];
    return y;
  });
  expect_on_matrices("%s = Mul(%x, %x) %y = ReduceSum(%s) {axes = [0,1]}",
                     [](const Row& x, int64_t, int64_t) {
                       return Row{std::inner_product(x.begin(), x.end(), x.begin(), 0.0)};
                     });
}

TEST_P(LoopNests, Softmax) {
  expect_on_rows("%y = Softmax(%x) {axes = [1]}", [](Row row) {
    for (double& x : row) x = std::exp(x);
    const double sum = total(row);
    for (double& x : row) x /= sum;
    return row;
  });
}

TEST_P(LoopNests, LayerNorm) {
  expect_on_rows(
      "%two = Constant() {value = f32[](2)} %y = LayerNormalization(%x, %two, %x) {axes = [1], "
      "epsilon = 0.01}",
      [](Row row) {
        const double mean = total(row) / static_cast<double>(row.size());
        double variance = 0;
        for (const double x : row)
          variance += (x - mean) * (x - mean) / static_cast<double>(row.size());
        for (double& x : row) x += 2 * (x - mean) / std::sqrt(variance + 0.01);
        return row;
      });
}

TEST_P(LoopNests, GatherAlongEitherAxis) {
  for (const int axis : {0, 1}) {
    const Model model = compile(fmt::format(
        "input %x: f32[r,c] input %i: i64[n] %y = Gather(%x, %i) {{axis = {}}} output %y", axis));
    for (const int64_t size : {4, 5, 17, 67}) {
      for (const int64_t count : {0, 1, 9, 17}) {
        const Tensor table = random_tensor({size, size});
        const Tensor indices = random_tensor({count}, DType::I64);
        const Row x = values_in(table);
        Row expected(size * count);
        for (int64_t i = 0; i < size * count; ++i) {
          const int64_t picked =
              (indices.values<int64_t>()[axis == 0 ? i / size : i % count] + size) % size;
          expected[i] = axis == 0 ? x[picked * size + i % size] : x[i / count * size + picked];
        }
        EXPECT_TRUE(is_close(run(model, {table, indices}), expected, 0));
      }
    }
    for (const double index : {3, -4}) {
      const auto gather = [&] {
        run(model, {random_tensor({3, 3}), tensor_of(DType::I64, {2}, {0, index})});
      };
      EXPECT_TRUE(contains(error_from(gather), "out of range"));
    }
  }
}

TEST_P(LoopNests, ANaNSurvivesMaxInAnyLane) {
  const Model model =
      compile("input %x: f32[n] %r = Relu(%x) %y = ReduceMax(%r) {axes = [0]} output %y");
  for (int64_t position = 0; position < 83; ++position) {
    const Tensor x = random_tensor({83});
    x.values<float>()[position] = NAN;
    EXPECT_TRUE(is_close(run(model, {x}), {NAN})) << position;
  }
}

}  // namespace
}  // namespace tenon::testing
