#include "frontends/onnx/lift/fourier.h"

#include <cmath>
#include <numbers>

#include "frontends/onnx/terms.h"

namespace tenon::onnx {
namespace {

/// The vector units finish a matrix of up to this length, and 16 MB, sooner than a scalar FFT.
constexpr int64_t max_matrix_length = 1024;
/// A split stores four numbers for each sample.
constexpr int64_t max_split_length = 1 << 20;
/// A split's extra passes over memory take as long as about so many multiplications per sample.
constexpr int64_t cost_of_a_split = 300;
constexpr int64_t max_radix = 32;

/// What part `from` of a number adds to part `to`, as it turns by `steps` in `length`. Part 0 is
/// the real one. The zeros are exact.
double rotation(int64_t steps, int64_t length, int64_t from, int64_t to, bool inverse) {
  const int64_t quarters = 4 * (steps % length) * (inverse ? 1 : -1) + length * (from - to);
  if (std::abs(quarters) % (2 * length) == length) return 0;
  return std::cos(std::numbers::pi / 2 * static_cast<double>(quarters) /
                  static_cast<double>(length));
}

/// [components, samples, bins, parts]: what each part of each sample adds to each part of each bin.
Term fourier_matrix(Call& node, const Term& x, int64_t components, int64_t samples,
                    const Fourier& transform) {
  const int64_t length = transform.length.constant();
  const int64_t bins = transform.bins.constant();
  std::vector<double> entries;
  for (int64_t row = 0; row < components * samples; ++row) {
    for (int64_t bin = 0; bin < bins; ++bin) {
      for (int64_t to = 0; to < transform.parts; ++to)
        entries.push_back(
            rotation(row % samples * bin, length, row / samples, to, transform.inverse));
    }
  }
  return reshape(list_of(node, x.dtype(), entries), {components, samples, bins, transform.parts});
}

/// Turns element [k, j] of [rows, k, 2, j] by `k * j` steps.
Term twiddled(Call& node, const Term& y, const Fourier& transform) {
  const Shape shape = part(y.shape(), 1);
  const auto factors = [&](bool from_other_part) {
    std::vector<double> entries;
    for (int64_t row = 0; row < 2 * shape[0].constant(); ++row) {
      const int64_t to = row % 2;
      for (int64_t j = 0; j < shape[2].constant(); ++j) {
        entries.push_back(rotation(row / 2 * j, transform.length.constant(),
                                   from_other_part ? 1 - to : to, to, transform.inverse));
      }
    }
    return reshape(list_of(node, y.dtype(), entries), shape);
  };
  return y * factors(false) + reversed(y, 2) * factors(true);
}

/// The largest factor that is small and at most the square root, or 1.
int64_t radix_of(int64_t length) {
  int64_t radix = max_radix;
  while (length % radix != 0 || radix * radix > length) --radix;
  return radix;
}

/// Whether splitting ends in a matrix of a fair size.
bool suits_matrices(int64_t length) {
  if (length <= max_matrix_length) return true;
  return length <= max_split_length && radix_of(length) > 1 &&
         suits_matrices(length / radix_of(length));
}

/// From [rows, components, samples] to [rows, parts, bins]. A long transform splits as Cooley and
/// Tukey's does: short ones down the columns of a matrix of the samples, then others along its
/// rows.
Term by_matrices(Call& node, const Term& x, const Fourier& transform) {
  const Size& rows = x.size(0);
  const int64_t components = x.size(1).constant();
  const int64_t samples = x.size(2).constant();
  const int64_t length = transform.length.constant();
  const int64_t radix = radix_of(length);
  const int64_t cost = components * samples * transform.bins.constant() * transform.parts;
  if (radix == 1 || (length <= max_matrix_length && cost <= cost_of_a_split * length)) {
    const Term matrix = move_axis(fourier_matrix(node, x, components, samples, transform), 3, 2);
    const Term y =
        matmul(reshape(x, {rows, components * samples}),
               reshape(matrix, {components * samples, transform.parts * transform.bins}));
    return reshape(y, {rows, transform.parts, transform.bins});
  }
  const int64_t width = length / radix;
  const int64_t height = (samples + width - 1) / width;
  const Term columns =
      reshape(pad_axis(x, 2, 0, height * width - samples), {rows, components * height, width});
  const Term matrix =
      reshape(fourier_matrix(node, x, components, height, {radix, radix, 2, transform.inverse}),
              {components * height, radix * 2});
  const Term halfway =
      twiddled(node, reshape(matmul(transpose(matrix, {1, 0}), columns), {rows, radix, 2, width}),
               transform);

  const Fourier rest{width, ceil_div(transform.bins, radix), transform.parts, transform.inverse};
  const Term y = by_matrices(node, reshape(halfway, {rows * radix, 2, width}), rest);
  const Term ordered = move_axis(reshape(y, {rows, radix, rest.parts, rest.bins}), 1, 3);
  return slice(reshape(ordered, {rows, rest.parts, rest.bins * radix}), 2, 0, transform.bins);
}

Term by_host_kernel(const Term& x, const Fourier& transform) {
  const Term whole = pad_axis(cast(x, DType::F64), 1, 0, transform.length - x.size(1));
  const Term spectrum = call("Fourier", {pad_axis(whole, 2, 0, 2 - x.size(2))},
                             {{"inverse", Size(transform.inverse ? 1 : 0)}});
  return cast(slice(slice(spectrum, 1, 0, transform.bins), 2, 0, transform.parts), x.dtype());
}

}  // namespace

Term fourier(Call& node, const Term& x, const Fourier& transform) {
  const Size& components = x.size(3);
  node.require(either(equals(components, 1), equals(components, 2)),
               "the last axis has the size {}; it should be 1 or 2", components);
  const Term rows = reshape(x, {x.size(0) * x.size(1), x.size(2), components});
  const bool is_known = transform.length.is_constant() && components.is_constant();
  const Term y = is_known && suits_matrices(transform.length.constant())
                     ? move_axis(by_matrices(node, move_axis(rows, 2, 1), transform), 1, 2)
                     : by_host_kernel(rows, transform);
  return reshape(y, {x.size(0), x.size(1), transform.bins, transform.parts});
}

}  // namespace tenon::onnx
