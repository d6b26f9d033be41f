#include "backends/cpu/kernels/attention/head.h"

#include <cmath>

namespace tenon {

Head::Head(const AttentionStep& step, const Scope& outer, const Val& number)
    : step(step),
      builder(outer.builder()),
      lanes(builder.machine().lanes(step.dtype)),
      number(number),
      scope(step.at_head(outer, number)),
      queries(scope.scalar(step.queries)),
      keys(scope.scalar(step.keys)) {}

Size Head::address(std::size_t input, const Size& row, const Size& column) const {
  return step.step.layout(step.node.input(input)).address(step.index_of(input, row, column));
}

Size Head::stride(std::size_t input, int which) const {
  return part(step.step.layout(step.node.input(input)).strides, -2)[which];
}

Mask Head::lanes_below(const Size& extent, const Val& first, int64_t multiple) const {
  return floor_mod(extent, multiple) == 0 ? Mask()
                                          : first_lanes(builder.size(extent) - first, lanes);
}

std::vector<Val> Head::load_keys(const Val& first, const Val& position) const {
  const Ptr start = start_of(Keys);
  const Mask mask = lanes_below(step.depth, position, lanes);
  std::vector<Val> vectors;
  for (int i = 0; i < lanes; ++i) {
    const Val key = floor_mod(step.keys, lanes) == 0 ? first + i : min(first + i, keys - 1);
    vectors.push_back(load(start + (key * builder.size(stride(Keys, 1)) + position), lanes, mask));
  }
  return vectors;
}

Val Head::masked_score(Scope& of_keys, const Val& product) const {
  const Val unlimited = step.score(product, step.load_masks(of_keys));
  Mask counts = of_keys.mask();
  if (step.is_causal()) {
    const Val reach = max(of_keys.scalar(step.visible_keys() - step.key), 0);
    counts = counts ? *counts & first_lanes(reach, lanes) : first_lanes(reach, lanes);
  }
  return counts ? select(*counts, unlimited, unlimited.like(-INFINITY)) : unlimited;
}

Val Head::masks_alone(Scope& of_keys) const {
  return masked_score(of_keys, splat(builder.number(0, step.dtype), lanes));
}

}  // namespace tenon
