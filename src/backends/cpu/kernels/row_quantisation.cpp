// A tile is one row. It is rotated into scratch, which finds its largest magnitude, and then
// rounded from there.
#include "backends/cpu/ops/row_quantisation.h"

#include "backends/cpu/kernels/families.h"
#include "codegen/axes.h"

namespace tenon {
namespace {

using enum DType;

Val vector_of(KernelBuilder& b, int lanes, const std::function<double(int)>& element) {
  Val vector = splat(b.number(0, F32), lanes);
  for (int i = 0; i < lanes; ++i)
    vector = with_lane(vector, b.integer(i), b.number(element(i), F32));
  return vector;
}

/// Hadamard's transform of the block that the vectors hold. Each element's sum is taken in the same
/// order whatever their width.
void transform(std::vector<Val>& block) {
  const int lanes = block[0].lanes;
  for (int distance = 1; distance < lanes; distance *= 2) {
    std::vector<int> partners(lanes);
    for (int i = 0; i < lanes; ++i) partners[i] = i ^ distance;
    const Val signs =
        vector_of(*block[0].builder, lanes, [&](int i) { return (i & distance) != 0 ? -1 : 1; });
    for (Val& x : block) x = fma(x, signs, pick_lanes(x, x, partners));
  }
  for (std::size_t distance = 1; distance < block.size(); distance *= 2) {
    for (std::size_t i = 0; i < block.size(); ++i) {
      if ((i & distance) != 0) continue;
      const Val sum = block[i] + block[i + distance];
      block[i + distance] = block[i] - block[i + distance];
      block[i] = sum;
    }
  }
}

class RowQuantiser {
 public:
  explicit RowQuantiser(Step& step)
      : step_(step),
        b_(step.builder),
        x_(*step.anchor()->input()),
        lanes_(b_.machine().lanes(F32)),
        length_(x_.shape().back().constant()),
        rotated_(step.scratch(F32, round_up(length_, rotation_block))) {}

  void emit() {
    const Shape rows = part(x_.shape(), 0, -1);
    step_.call.tiles = product(rows);
    if (step_.call.tiles == 0) return;
    const Size row = step_.new_axes({product(rows)})[0];
    const Index start = concatenated(unflatten(row, rows), {0});
    b_.for_range(b_.begin(), b_.end(), 1, [&](const Val& number) {
      const Scope top(b_);
      Scope scope = top.with(row, number);
      const Val largest =
          rotate(step_.pointer(&x_) + scope.scalar(step_.layout(&x_).address(start)));
      // The lower bound keeps the reciprocal finite, and the sum turns an infinity into a NaN.
      constexpr double least_scale = 0x1p-120;
      const Val scale = max(largest * (1.0 / largest_code), least_scale) + largest * 0;
      round(scope.address(step_.result_at(0, start)), 1 / scale);
      scope.store(step_.result_at(1, start), scale);
    });
  }

 private:
  /// Returns the largest magnitude. Compared as integers, that of a NaN is above all others.
  Val rotate(const Ptr& row) const {
    const Var largest(splat(b_.integer(0, I32), lanes_));
    const auto rotate_block = [&](const Val& first, int64_t count) {
      std::vector<Val> block;
      for (int i = 0; i < rotation_block; i += lanes_) {
        const Mask inside =
            i + lanes_ <= count ? Mask() : first_lanes(b_.integer(count - i), lanes_);
        const Val factors =
            vector_of(b_, lanes_, [&](int lane) { return rotation_factor(i + lane); });
        block.push_back(load(row + (first + i), lanes_, inside) * factors);
      }
      transform(block);
      for (int64_t i = 0; i < std::ssize(block); ++i) {
        store(rotated_ + (first + i * lanes_), block[i]);
        largest.set(max(largest, reinterpret(block[i], I32) & INT32_MAX));
      }
    };
    const int64_t whole = length_ / rotation_block * rotation_block;
    b_.for_range(b_.integer(0), b_.integer(whole), rotation_block,
                 [&](const Val& first) { rotate_block(first, rotation_block); });
    if (whole != length_) rotate_block(b_.integer(whole), length_ - whole);
    return reinterpret(fold_lanes(ExprKind::Max, largest), F32);
  }

  void round(const Ptr& codes, const Val& steps_in_a_unit) const {
    // Adding this rounds to an integer, which is left in the low bits.
    const double shifter = 0x1.8p23 + (codes.dtype == U8 ? unsigned_zero : 0);
    b_.for_range(b_.integer(0), b_.integer(round_up(length_, rotation_block)), rotation_block,
                 [&](const Val& first) {
                   for (int i = 0; i < rotation_block; i += lanes_) {
                     const Val x = load(rotated_ + (first + i), lanes_);
                     const Val shifted = fma(x, steps_in_a_unit, x.like(shifter));
                     store(codes + (first + i), convert(reinterpret(shifted, I32), codes.dtype));
                   }
                 });
  }

  Step& step_;
  KernelBuilder& b_;
  const Value& x_;
  int lanes_;
  int64_t length_;
  Ptr rotated_;
};

}  // namespace

void emit_row_quantisation(Step& step, const CpuTarget& /*cpu*/) { RowQuantiser(step).emit(); }

}  // namespace tenon
