#include "backends/cuda/kernels/sweep.h"

#include <algorithm>

#include "codegen/axes.h"

namespace tenon {

std::vector<Val> coordinates_of(const Val& position, const Shape& extents) {
  const Size flat = index_over({product(extents)})[0];
  const Scope top(*position.builder);
  const Scope scope = top.with(flat, position);
  std::vector<Val> coordinates;
  for (const Size& coordinate : unflatten(flat, extents))
    coordinates.push_back(scope.scalar(coordinate));
  return coordinates;
}

int lanes_dividing(const Size& axis, int wanted) {
  if (axis == 0) return 1;
  while (floor_mod(extent_of(axis), wanted) != 0) wanted /= 2;
  return wanted;
}

Sweep::Sweep(Index axes, int lanes) : axes_(std::move(axes)), lanes_(lanes) {
  std::erase(axes_, 0);
}

void Sweep::go_in_patches(const Size& across) {
  constexpr int64_t floats_in_a_sector = 8;
  const auto at_most = [](const Size& size, int64_t most) {
    return std::clamp<int64_t>(size.range().max, 1, most);
  };
  across_ = std::ranges::find(axes_, across) - axes_.begin();
  patch_height_ = at_most(extent_of(across), floats_in_a_sector);
  patch_width_ = at_most(steps().back(), lanes_ == 1 ? floats_in_a_sector : 4);
}

Shape Sweep::steps() const {
  Shape steps = extents_of(axes_);
  if (!steps.empty()) steps.back() = floor_div(steps.back(), lanes_);
  return steps;
}

Shape Sweep::digits() const {
  Shape digits = steps();
  if (!across_) return digits;
  digits[*across_] = ceil_div(digits[*across_], patch_height_);
  digits.back() = ceil_div(digits.back(), patch_width_);
  return concatenated(digits, {patch_height_, patch_width_});
}

std::vector<Val> Sweep::steps_at(const Val& position) const {
  const Val last = position.builder->size(count() - 1);
  std::vector<Val> at = coordinates_of(min(position, last), digits());
  if (!across_) return at;
  const std::size_t rank = axes_.size();
  at[*across_] = at[*across_] * patch_height_ + at[rank];
  at[rank - 1] = at[rank - 1] * patch_width_ + at[rank + 1];
  return at;
}

Val Sweep::is_inside(const Val& position) const {
  KernelBuilder& b = *position.builder;
  Val inside = position < b.size(count());
  if (!across_) return inside;
  const std::vector<Val> at = steps_at(position);
  for (const std::size_t i : {*across_, axes_.size() - 1})
    inside = inside & (at[i] < b.size(steps()[i]));
  return inside;
}

Scope Sweep::at(const Scope& outer, const Val& position) const {
  if (axes_.empty()) return outer.inner();
  std::vector<Val> at = steps_at(position);
  const std::size_t last = axes_.size() - 1;
  if (across_) {
    for (const std::size_t i : {*across_, last})
      at[i] = min(at[i], outer.builder().size(steps()[i] - 1));
  }
  Scope scope = outer.with_aligned_lanes(axes_[last], at[last] * lanes_, lanes_);
  for (std::size_t i = 0; i < last; ++i) scope.bind(axes_[i], at[i]);
  return scope;
}

}  // namespace tenon
