// A convolution with a filter or three, as at the end of a network that makes a sound or a picture,
// would leave most lanes idle. So the taps along its last axes become further columns of a
// convolution along the others, and every output then adds up those taps from its neighbours.
#include "backends/cpu/rules/filters.h"
#include "backends/cpu/rules/rules.h"
#include "ops/formulas.h"
#include "ops/window.h"
#include "rewrite/rules/operands.h"

namespace tenon {
namespace {

/// With fewer, adding up the taps costs more than their products did.
constexpr int64_t least_channels = 16;
/// The columns for each pixel are stored, and should not be many more than its channels.
constexpr int64_t most_columns = 64;

/// The first of the axes whose taps fit among the columns.
int64_t first_moved_axis(const Window& window, const Size& filters) {
  int64_t axis = std::ssize(window.kernel);
  while (axis > 0 && known_at_most(product(part(window.kernel, axis - 1)) * filters, most_columns))
    --axis;
  return axis;
}

/// `w` is [kernel..., channels, filters].
Term summed_from_columns(const Term& x, Term w, const Window& window) {
  const int64_t rank = std::ssize(window.kernel);
  const int64_t first = first_moved_axis(window, w.size(-1));
  const Shape ones(rank, 1);
  Window products = window;
  Window sums{ones, ones, ones, Shape(rank, 0), window.output};
  for (int64_t axis = first; axis < rank; ++axis) {
    w = reversed(w, axis);  // a patch is added the other way round
    sums.kernel[axis] = window.kernel[axis];
    sums.dilations[axis] = window.dilations[axis];
    sums.padding[axis] = window.span(axis) - 1 - window.padding[axis];
    products.kernel[axis] = products.dilations[axis] = 1;
    products.padding[axis] = 0;
    products.output[axis] = x.size(axis + 1);
  }
  const Shape columns{w.size(-2), product(sums.kernel) * w.size(-1)};
  w = reshape(move_axis(w, -2, first), concatenated(products.kernel, columns));
  return call("OverlapAdd", {call("Conv", {x, w}, products.attributes())}, sums.attributes());
}

Rule taps_as_columns() {
  const Pattern x = any();
  const Pattern w = constant();
  return Rule(op("Conv", {x, w}))
      .when([=](const Match& m) {
        const Window window = Window::of(m.root_node());
        const Size& filters = m[w].size(-1);
        const Size taps = product(part(window.kernel, first_moved_axis(window, filters)));
        return before_widening(m[x]).dtype() == DType::F32 &&
               m.root_node().attributes.size("groups") == 1 && product(window.strides) == 1 &&
               taps != 1 && known_at_most(filters * 4, cpu_of(m).lanes()) &&
               known_at_most(least_channels, m[w].size(-2));
      })
      // No tap is added for the padding, where an infinite weight would have made a NaN.
      .require("a weight is not finite",
               [=](const Match& m) { return Filters::of(m[w]).has_value(); })
      .replace([=](const Match& m) {
        return summed_from_columns(m[x], m[w], Window::of(m.root_node()));
      });
}

}  // namespace

void add_few_filter_rules(RuleSet& rules) {
  rules.add(Phase::Tune, "taps_as_columns", taps_as_columns);
}

}  // namespace tenon
