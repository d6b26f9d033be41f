// Matmul, convolution and pooling against plain loops, at awkward sizes.
#include <fmt/core.h>

#include <cmath>

#include "backends/cpu/ops/winograd.h"
#include "harness.h"

namespace tenon::testing {
namespace {

class Products : public EveryVectorWidth {};
INSTANTIATE_TEST_SUITE_P(, Products, Products::targets());

std::vector<double> plain_matmul(const Tensor& left, const Tensor& right, int64_t m, int64_t k,
                                 int64_t n) {
  const std::vector<double> a = values_in(left);
  const std::vector<double> b = values_in(right);
  std::vector<double> c(m * n);
  for (int64_t i = 0; i < m * n; ++i) {
    for (int64_t p = 0; p < k; ++p) c[i] += a[i / n * k + p] * b[p * n + i % n];
  }
  return c;
}

void expect_biased_product(const Model& model, int64_t m, int64_t k, int64_t n,
                           DType dtype = DType::F32, double tolerance = 1e-5) {
  const Tensor a = random_tensor({m, k}, dtype, 1);
  const Tensor b = random_tensor({k, n}, dtype, 2);
  const Tensor bias = random_tensor({n}, dtype, 3);
  std::vector<double> expected = plain_matmul(a, b, m, k, n);
  const std::vector<double> offsets = values_in(bias);
  for (int64_t i = 0; i < m * n; ++i) expected[i] = std::max(expected[i] + offsets[i % n], 0.0);
  EXPECT_TRUE(is_close(run(model, {a, b, bias}), expected, tolerance))
      << m << " x " << k << " x " << n;
}

template <class Extent>
std::string biased_product(Extent m, Extent k, Extent n, std::string_view dtype = "f32") {
  return fmt::format(R"(input %a: {3}[{0},{1}] input %b: {3}[{1},{2}] input %bias: {3}[{2}]
    %p = MatMul(%a, %b)
    %q = Add(%p, %bias)
    %y = Relu(%q)
    output %y)",
                     m, k, n, dtype);
}

TEST_P(Products, MatMulWithSymbolicSizes) {
  const Model model = compile(biased_product("m", "k", "n"));
  for (const int64_t m : {0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 13, 49, 263}) {
    for (const int64_t k : {0, 1, 5, 67, 263}) {
      for (const int64_t n : {0, 1, 7, 17, 65, 131}) expect_biased_product(model, m, k, n);
    }
  }
}

TEST_P(Products, MatMulWithFixedSizes) {
  const std::vector<Ints> sizes{{0, 3, 5},    {3, 0, 5},     {3, 5, 0},   {1, 1, 1},
                                {1, 257, 97}, {7, 1, 17},    {9, 13, 33}, {6, 512, 64},
                                {13, 31, 1},  {49, 263, 49}, {271, 5, 65}};
  for (const Ints& s : sizes)
    expect_biased_product(compile(biased_product(s[0], s[1], s[2])), s[0], s[1], s[2]);
}

// One row has a kernel of its own, which takes several panels at once.
TEST_P(Products, ARowGivesTheSameBitsAloneAndInABatch) {
  const Model model =
      compile("input %a: f32[m,67] input %b: f32[67,n] %y = MatMul(%a, %b) output %y");
  const Tensor rows = random_tensor({3, 67});
  const Tensor first(DType::F32, {1, 67}, rows.data(), nullptr);
  for (int64_t n = 1; n < 600; n += 23) {
    const Tensor b = random_tensor({67, n});
    std::vector<double> in_a_batch = values_in(run(model, {rows, b}));
    in_a_batch.resize(n);
    EXPECT_EQ(values_in(run(model, {first, b})), in_a_batch) << n << " columns";
  }
}

TEST_P(Products, LargeInputsArePackedInsideTheKernel) {
  for (const auto& [k, n] : {std::pair<int64_t, int64_t>{256, 192}, {9001, 67}}) {
    const std::string plain =
        biased_product<std::string>("m", std::to_string(k), std::to_string(n));
    const std::string transposed = fmt::format(R"(input %a: f32[m,{0}] input %w: f32[{1},{0}]
      %b = Transpose(%w) {{perm = [1,0]}}
      %y = MatMul(%a, %b)
      output %y)",
                                               k, n);
    const Model by_rows = compile(plain);
    const Model by_columns = compile(transposed);
    EXPECT_TRUE(contains(by_columns.report(), R"("copies":[])"));
    const Tensor w = random_tensor({n, k}, DType::F32, 2);
    const Tensor b = Tensor::copy_of({DType::F32, {k, n}, w.data(), {4, 4 * k}});
    for (const int64_t m : {0, 1, 13, k < n * 2 ? 300 : 20}) {
      expect_biased_product(by_rows, m, k, n);
      const Tensor a = random_tensor({m, k});
      EXPECT_TRUE(is_close(run(by_columns, {a, w}), plain_matmul(a, b, m, k, n)))
          << m << " x " << k;
    }
  }
}

TEST_P(Products, MatMulInOtherTypes) {
  for (const auto& [dtype, tolerance] : {std::pair{DType::F64, 1e-14},
                                         {DType::F16, 0x1p-11},
                                         {DType::BF16, 0x1p-8},
                                         {DType::I32, 0.0},
                                         {DType::I64, 0.0}}) {
    expect_biased_product(compile(biased_product(13, 301, 37, name_of(dtype))), 13, 301, 37, dtype,
                          tolerance);
  }
}

TEST_P(Products, BatchesBroadcastAtRunTime) {
  const Model model =
      compile("input %a: f32[p,5,7] input %b: f32[q,7,19] %y = MatMul(%a, %b) output %y");
  for (const auto& [p, q] : {std::pair{3, 3}, {1, 3}, {3, 1}}) {
    const Tensor a = random_tensor({p, 5, 7});
    const Tensor b = random_tensor({q, 7, 19});
    std::vector<double> expected;
    for (int i = 0; i < 3; ++i) {
      const Tensor left(DType::F32, {5, 7}, &a.values<float>()[i % p * 35], nullptr);
      const Tensor right(DType::F32, {7, 19}, &b.values<float>()[i % q * 133], nullptr);
      expected = concatenated(expected, plain_matmul(left, right, 5, 7, 19));
    }
    EXPECT_TRUE(is_close(run(model, {a, b}), expected));
  }
}

/// A square window over a channels-last image.
struct Geometry {
  int64_t size, channels, kernel, stride = 1, pad = 0, dilation = 1;

  int64_t output() const { return (size + 2 * pad - (kernel - 1) * dilation - 1) / stride + 1; }
  std::string attributes() const {
    return fmt::format(
        "kernel = [{0},{0}], strides = [{1},{1}], padding = [{2},{2}], dilations = [{3},{3}], "
        "output = [{4},{4}]",
        kernel, stride, pad, dilation, output());
  }
  /// Calls `visit(tap, input pixel)` for each tap of an output pixel that is not in the padding.
  void for_each_tap(int64_t pixel, const std::function<void(int64_t, int64_t)>& visit) const {
    const int64_t image = pixel / (output() * output());
    for (int64_t tap = 0; tap < kernel * kernel; ++tap) {
      const int64_t y = pixel / output() % output() * stride + tap / kernel * dilation - pad;
      const int64_t x = pixel % output() * stride + tap % kernel * dilation - pad;
      if (y >= 0 && y < size && x >= 0 && x < size) visit(tap, (image * size + y) * size + x);
    }
  }
};

std::vector<double> plain_conv(const Geometry& g, int64_t groups, const Tensor& image,
                               const Tensor& weights) {
  const std::vector<double> x = values_in(image);
  const std::vector<double> w = values_in(weights);
  const int64_t filters = weights.shape().back();
  const int64_t depth = g.channels / groups;
  std::vector<double> y(image.shape()[0] * g.output() * g.output() * filters);
  for (int64_t i = 0; i < std::ssize(y); ++i) {
    const int64_t first_channel = i % filters / (filters / groups) * depth;
    g.for_each_tap(i / filters, [&](int64_t tap, int64_t pixel) {
      for (int64_t c = 0; c < depth; ++c) {
        y[i] += x[pixel * g.channels + first_channel + c] *
                w[(tap * depth + c) * filters + i % filters];
      }
    });
  }
  return y;
}

TEST_P(Products, Convolution) {
  struct Case {
    Geometry geometry;
    int64_t filters;
    int64_t groups = 1;
  };
  const std::vector<Case> cases{
      {{1, 1, 1}, 1},
      {{7, 17, 1}, 65},
      {{7, 5, 1, 2}, 7},
      {{13, 3, 7, 2, 3}, 17},
      {{5, 1, 3, 1, 1}, 3},
      {{7, 67, 3, 1, 1}, 33},
      {{9, 19, 3, 1, 2, 2}, 5},
      {{2, 16, 5, 1, 2}, 16},
      {{7, 6, 3, 1, 1}, 9, 3},
      {{5, 34, 3, 2}, 38, 2},
      {{7, 17, 3, 1, 1}, 17, 17},
      {{11, 33, 3, 2, 1}, 33, 33},
      {{5, 5, 5, 1, 2}, 10, 5},
      {{9, 3, 7, 1, 3}, 3, 3},
      {{1, 37, 3, 1, 1}, 37, 37},
      {{19, 32, 3, 1, 2, 2}, 32, 32},
      {{14, 64, 3, 1, 1}, 64},
      {{9, 32, 3}, 49},
  };
  for (const auto& [g, filters, groups] : cases) {
    const Ints weight_shape{g.kernel, g.kernel, g.channels / groups, filters};
    const Model model = compile(
        fmt::format("input %x: f32[n,{0},{0},{1}] input %w: f32{2} %y = Conv(%x, %w) {{{3}, groups "
                    "= {4}}} output %y",
                    g.size, g.channels, list_text(shape_of(weight_shape)), g.attributes(), groups));
    for (const int64_t batch : {0, 1, 2}) {
      const Tensor x = random_tensor({batch, g.size, g.size, g.channels});
      const Tensor w = random_tensor(weight_shape);
      EXPECT_TRUE(is_close(run(model, {x, w}), plain_conv(g, groups, x, w)))
          << g.attributes() << ", " << g.channels << " channels";
    }
  }
}

// Blocks of pixels count on the padding lying where it does for usual sizes, and must notice if
// not.
TEST_P(Products, WindowsOverImagesOfAnySize) {
  for (const auto& [groups, kernel, stride] :
       {std::array<int64_t, 3>{1, 3, 2}, {3, 3, 1}, {3, 3, 2}, {3, 5, 2}}) {
    const Model model = compile(fmt::format(
        R"(input %x: f32[2,s,s,3] input %w: f32[{0},{0},{1},3]
           %y = Conv(%x, %w) {{groups = {2}, kernel = [{0},{0}], strides = [{3},{3}], dilations = [1,1],
             padding = [{4},{4}], output = [floor_div(s - 1, {3}) + 1, floor_div(s - 1, {3}) + 1]}}
           output %y)",
        kernel, 3 / groups, groups, stride, kernel / 2));
    for (int64_t size = 1; size < 26; ++size) {
      const Tensor x = random_tensor({2, size, size, 3});
      const Tensor w = random_tensor({kernel, kernel, 3 / groups, 3});
      EXPECT_TRUE(is_close(run(model, {x, w}),
                           plain_conv({size, 3, kernel, stride, kernel / 2}, groups, x, w)))
          << "size " << size << ", kernel " << kernel << ", stride " << stride;
    }
  }
}

TEST_P(Products, Winograd) {
  for (const int outputs : {2, 4}) {
    for (const auto& [g, filters] :
         std::vector<std::pair<Geometry, int64_t>>{{{1, 1, 3, 1, 1}, 1},
                                                   {{7, 17, 3, 1, 1}, 65},
                                                   {{13, 16, 3}, 7},
                                                   {{17, 67, 3, 1, 2}, 48}}) {
      const int points = (outputs + 2) * (outputs + 2);
      const Model model = compile(fmt::format(
          R"(input %x: f32[n,{0},{0},{1}] input %w: f32[3,3,{1},{2}] input %matrix: f64[{3},9]
             input %importance: f32[{1}]
             %taps = Reshape(%w) {{shape = [9,{1},{2}]}}
             %filter = TransformWeights(%taps, %matrix)
             %rows = Reshape(%filter) {{shape = [{3}*{1},{2}]}}
             %packed = Pack(%rows) {{width = {4}}}
             %direct = Reshape(%w) {{shape = [9*{1},{2}]}}
             %plain = Pack(%direct) {{width = {4}}}
             %y = WinogradConv(%x, %packed, %plain, %importance) {{{5}, columns = {2}, tile = {6}}}
             output %y)",
          g.size, g.channels, filters, points,
          CpuTarget::named(GetParam()).panel_width(DType::F32, filters), g.attributes(), outputs));
      for (const int64_t batch : {0, 1, 3}) {
        const Tensor x = random_tensor({batch, g.size, g.size, g.channels});
        const Tensor w = random_tensor({3, 3, g.channels, filters});
        const Tensor importance =
            tensor_of(DType::F32, {g.channels}, std::vector<double>(g.channels, 1));
        const auto is_right = [&] {
          return is_close(
              run(model,
                  {x, w, Patch{{PatchAxis{3, outputs}, PatchAxis{3, outputs}}}.filter_matrix(),
                   importance}),
              plain_conv(g, 1, x, w));
        };
        EXPECT_TRUE(is_right()) << g.attributes();
        // These send their patches the direct way.
        for (int64_t i = 0; i < x.size(); i += 41 * g.channels + 1)
          x.values<float>()[i] = i % 2 == 0 ? INFINITY : NAN;
        EXPECT_TRUE(is_right()) << g.attributes();
      }
    }
  }
}

TEST_P(Products, Pooling) {
  for (const Geometry& g : std::vector<Geometry>{
           {1, 1, 1}, {7, 17, 3, 2, 1}, {5, 3, 2}, {13, 33, 7, 3, 3}, {7, 16, 3, 1, 1, 2}}) {
    const Tensor image = random_tensor({2, g.size, g.size, g.channels});
    const std::vector<double> x = values_in(image);
    std::vector<double> largest(2 * g.output() * g.output() * g.channels, -INFINITY);
    std::vector<double> mean(largest.size());
    for (int64_t i = 0; i < std::ssize(mean); ++i) {
      int count = 0;
      g.for_each_tap(i / g.channels, [&](int64_t, int64_t pixel) {
        const double value = x[pixel * g.channels + i % g.channels];
        largest[i] = std::max(largest[i], value);
        mean[i] += (value - mean[i]) / ++count;
      });
    }
    const auto pooled = [&](std::string_view op, std::string_view more) {
      return run(
          compile(fmt::format("input %x: f32[2,{0},{0},{1}] %y = {2}(%x) {{{3}{4}}} output %y",
                              g.size, g.channels, op, g.attributes(), more)),
          {image});
    };
    EXPECT_TRUE(is_close(pooled("MaxPool", ""), largest, 0)) << g.attributes();
    EXPECT_TRUE(
        is_close(pooled("AveragePool", ", counted_before = [0,0], counted_after = [0,0]"), mean))
        << g.attributes();
  }
}

}  // namespace
}  // namespace tenon::testing
