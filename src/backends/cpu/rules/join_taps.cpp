// An image has so few channels that each tap of a convolution would be a loop of one or two steps,
// and would not fill a dot product. But the taps of one line lie side by side in a channels-last
// image, so they can be seen as the channels of a single tap.
#include "backends/cpu/rules/rules.h"
#include "ops/window.h"
#include "rewrite/rules/operands.h"

namespace tenon {
namespace {

constexpr int64_t max_channels = 4;

/// In floats, the shorter loops gain about a tenth, and laying out one element of the image costs
/// as much as some twenty multiply-adds.
constexpr double least_uses_of_an_element = 256;
/// With so few results, a tenth is not worth a step and a buffer.
constexpr int64_t few_pixels = 1024;

constexpr int64_t least_taps_of_a_signal = 16;

/// Whether it pays to write the image out channels last, and with its padding.
bool is_worth_a_pass(const Match& m) {
  const auto narrow_type = [&](int i) { return before_widening(m.operands()[i]).dtype(); };
  if (cpu_of(m).depth_group(narrow_type(0), narrow_type(1)) > 1) return true;
  const Window window = Window::of(m.root_node());
  // A signal of one channel, without padding, lies as it must already.
  if (window.kernel.size() == 1 && m.operands()[1].size(-2) == 1 && window.padding[0] == 0 &&
      known_at_most(least_taps_of_a_signal, window.kernel[0])) {
    return true;
  }
  const Size uses = floor_div(product(window.kernel) * m.root().size(-1), product(window.strides));
  return uses.typical() >= least_uses_of_an_element &&
         !known_at_most(product(window.output), few_pixels);
}

Rule join_taps() {
  const Pattern x = any();
  const Pattern w = constant();
  return Rule(op("Conv", {x, w}))
      .when([=](const Match& m) {
        const Window window = Window::of(m.root_node());
        return m.root_node().attributes.size("groups") == 1 &&
               known_at_most(m[w].size(-2), max_channels) && !window.kernel.empty() &&
               window.kernel.back() != 1 && window.dilations.back() == 1 && is_worth_a_pass(m);
      })
      .replace([=](const Match& m) {
        Window window = Window::of(m.root_node());
        const Term narrow = before_widening(m[x]);
        const Term image = take_padding(window, narrow, narrow.scalar(0));
        const Size channels = m[w].size(-2);
        const Size run = window.kernel.back() * channels;
        const Term lines =
            reshape(image, concatenated(part(image.shape(), 0, -2), {image.size(-2) * channels}));
        const Term runs = call("Windows", {lines},
                               {{"count", window.output.back()},
                                {"length", run},
                                {"step", window.strides.back() * channels}});
        const Term weights = reshape(before_widening(m[w]), concatenated(part(m[w].shape(), 0, -3),
                                                                         {1, run, m[w].size(-1)}));
        window.kernel.back() = window.strides.back() = 1;
        const DType sums = m.root().dtype();
        return call("Conv", {cast(runs, sums), cast(weights, sums)}, window.attributes());
      });
}

}  // namespace

void add_join_taps_rules(RuleSet& rules) { rules.add(Phase::Tune, "join_taps", join_taps); }

}  // namespace tenon
