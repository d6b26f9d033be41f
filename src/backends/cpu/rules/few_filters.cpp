// A convolution with a filter or three, as at the end of a network that makes a sound or a picture,
// would leave most lanes idle. So each tap's filters become further columns of a pointwise
// convolution, and every output then adds up its taps from the neighbouring pixels.
#include "backends/cpu/rules/filters.h"
#include "backends/cpu/rules/rules.h"
#include "ops/transposed_conv.h"
#include "rewrite/rules/operands.h"

namespace tenon {
namespace {

/// With fewer, adding up the taps costs more than their products did.
constexpr int64_t least_channels = 16;
/// The columns for each pixel are stored, and should not be many more than its channels.
constexpr int64_t most_columns = 64;

Rule taps_as_columns() {
  const Pattern x = any();
  const Pattern w = constant();
  return Rule(op("Conv", {x, w}))
      .when([=](const Match& m) {
        const Window window = Window::of(m.root_node());
        const Size& filters = m[w].size(-1);
        const Size taps = product(window.kernel);
        return before_widening(m[x]).dtype() == DType::F32 &&
               m.root_node().attributes.size("groups") == 1 && product(window.strides) == 1 &&
               taps != 1 && known_at_most(filters * 4, cpu_of(m).lanes()) &&
               known_at_most(filters * taps, most_columns) &&
               known_at_most(least_channels, m[w].size(-2));
      })
      // No tap is added for the padding, where an infinite weight would have made a NaN.
      .require("a weight is not finite",
               [=](const Match& m) { return Filters::of(m[w]).has_value(); })
      .replace([=](const Match& m) {
        Window window = Window::of(m.root_node());
        Term backwards = m[w];
        for (std::size_t axis = 0; axis < window.kernel.size(); ++axis) {
          const Size& taps = window.kernel[axis];
          backwards = slice(backwards, static_cast<int64_t>(axis), taps - 1, taps, -1);
          window.padding[axis] = window.span(axis) - 1 - window.padding[axis];
        }
        return sum_of_patches(m[x], move_axis(backwards, -2, 0), window, 1);
      });
}

}  // namespace

void add_few_filter_rules(RuleSet& rules) {
  rules.add(Phase::Tune, "taps_as_columns", taps_as_columns);
}

}  // namespace tenon
