#include "frontends/onnx/lift/distances.h"

#include "frontends/onnx/lift/scores.h"
#include "frontends/onnx/terms.h"

namespace tenon::onnx {
namespace {

/// Fewer rows than this do not fill a vector, or a register tile.
constexpr int64_t few_rows = 16;
/// Up to this length of a row, a product saves less than its check costs.
constexpr int64_t short_row_bytes = 160;
/// A distance below this part of the two squared norms has lost more than five bits.
constexpr double cancelled = 1.0 / 32;

Term sum_of_squares(const Term& x, int64_t axis) { return squeeze(total(x * x, {axis}), {axis}); }

bool is_below(const Size& size, int64_t limit) { return size.range().max < limit; }

/// A point near the mean of the rows, seen from which few pairs are near. Each coordinate is an
/// integer or the first row's, so that integers stay exact, and with them ties between neighbours.
Term centre_of(const Term& x) {
  const Term mean = reduce("ReduceMean", x, {0});
  const Term rounded = call("Round", mean);
  const Term first = total(slice(x, 0, 0, min(x.size(0), 1)), {0});
  return where(less(magnitude(first - mean), magnitude(rounded - mean)), first, rounded);
}

/// |a|^2 + |b|^2 - 2ab is a matrix product, and several times quicker than the differences. It
/// cancels for points that are near, so those pairs are done again, as are any that are not finite.
Term by_product(Call& node, const Term& a, const Term& b) {
  const Term centre = centre_of(b);
  const Term norms = unsqueeze(sum_of_squares(a - centre, 1), {1}) + sum_of_squares(b - centre, 1);
  const Term rough = dot_products(a - centre, (b - centre) * -2) + norms;
  const Term pairs = true_positions(node, flat(!less(norms * cancelled, rough)));
  const Term rows = pairs / pairs.scalar(b.size(0));
  const Term exact =
      sum_of_squares(gather(a, rows) - gather(b, pairs - rows * pairs.scalar(b.size(0))), 1);
  return reshape(scatter(flat(rough), pairs, exact), rough.shape());
}

}  // namespace

Term squared_distances(Call& node, const Term& a, const Term& b) {
  if (is_below(b.size(0), few_rows)) return sum_of_squares(unsqueeze(a, {1}) - b, 2);
  if (is_below(a.size(0), few_rows) || is_below(a.size(1), short_row_bytes / bytes_of(a.dtype())))
    return sum_of_squares(unsqueeze(a, {2}) - transpose(b, {1, 0}), 1);
  return by_product(node, a, b);
}

}  // namespace tenon::onnx
