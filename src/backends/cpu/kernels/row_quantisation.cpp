// The kernels that turn activations into integers. A tile is one row.
#include "backends/cpu/ops/row_quantisation.h"

#include <cmath>

#include "backends/cpu/kernels/families.h"
#include "backends/cpu/ops/block_products.h"
#include "support/tensor_data.h"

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

/// Compared as integers, the magnitude of a NaN is above all others.
Val magnitude_bits(const Val& x) { return reinterpret(x, I32) & INT32_MAX; }

Val largest_of(const Val& magnitudes) {
  return reinterpret(fold_lanes(ExprKind::Max, magnitudes), F32);
}

/// The lower bound keeps the reciprocal finite, and the sum turns an infinity into a NaN.
Val scale_for(const Val& largest, double its_code) {
  constexpr double least_scale = 0x1p-120;
  return max(largest * (1 / its_code), least_scale) + largest * 0;
}

/// Adding this rounds to an integer, which is left in the low bits.
constexpr double shifter = 0x1.8p23;

/// The vector at `first`, with zeros from `count` on.
Val load_below(const Ptr& start, int64_t first, int64_t count, int lanes) {
  return load(
      start + first, lanes,
      first + lanes <= count ? Mask() : first_lanes(start.builder->integer(count - first), lanes));
}

/// Calls `visit` with the number of each block of a row, and how many elements it has.
void for_each_block(KernelBuilder& b, int64_t length, int64_t block,
                    const std::function<void(const Val&, int64_t)>& visit) {
  b.for_range(b.integer(length / block), [&](const Val& number) { visit(number, block); });
  if (length % block != 0) visit(b.integer(length / block), length % block);
}

/// The start of one row in the operand and in each result.
struct Row {
  Ptr x;
  int64_t length;
  std::vector<Ptr> results;
};

void for_each_row(Step& step, const std::function<void(const Row&)>& visit) {
  KernelBuilder& b = step.builder;
  const Value& x = *step.anchor()->input();
  const Shape rows = part(x.shape(), 0, -1);
  step.call.tiles = product(rows);
  if (step.call.tiles == 0) return;
  const Size axis = step.new_axes({product(rows)})[0];
  const Index start = concatenated(unflatten(axis, rows), {0});
  b.for_range(b.begin(), b.end(), 1, [&](const Val& number) {
    const Scope top(b);
    Scope scope = top.with(axis, number);
    Row row{step.pointer(&x) + scope.scalar(step.layout(&x).address(start)),
            x.shape().back().constant(),
            {}};
    for (std::size_t i = 0; i < step.anchor()->output_count(); ++i)
      row.results.push_back(scope.address(step.result_at(i, start)));
    visit(row);
  });
}

/// `values` are the row's, in whole blocks.
void store_row(const Row& row, const Ptr& values, const Val& scale) {
  KernelBuilder& b = *values.builder;
  const int lanes = b.machine().lanes(F32);
  store(row.results[1], scale);
  const Ptr& codes = row.results[0];
  const Val steps_in_a_unit = 1 / scale;
  const Val shift = scale.like(shifter + (codes.dtype == U8 ? unsigned_zero : 0));
  b.for_range(b.integer(0), b.integer(round_up(row.length, rotation_block)), rotation_block,
              [&](const Val& first) {
                for (int i = 0; i < rotation_block; i += lanes) {
                  const Val shifted =
                      fma(load(values + (first + i), lanes), steps_in_a_unit, shift);
                  store(codes + (first + i), convert(reinterpret(shifted, I32), codes.dtype));
                }
              });
}

/// Writes whole blocks, and returns their largest magnitude.
Val rotate_row(const Row& row, const Ptr& rotated) {
  KernelBuilder& b = *rotated.builder;
  const int lanes = b.machine().lanes(F32);
  const Var largest(splat(b.integer(0, I32), lanes));
  for_each_block(b, row.length, rotation_block, [&](const Val& number, int64_t count) {
    const Val first = number * rotation_block;
    std::vector<Val> block;
    for (int i = 0; i < rotation_block; i += lanes) {
      const Val factors = vector_of(b, lanes, [&](int lane) { return rotation_factor(i + lane); });
      block.push_back(load_below(row.x + first, i, count, lanes) * factors);
    }
    transform(block);
    for (int64_t i = 0; i < std::ssize(block); ++i) {
      store(rotated + (first + i * lanes), block[i]);
      largest.set(max(largest, magnitude_bits(block[i])));
    }
  });
  return largest_of(largest);
}

void quantise_rotated(const Row& row, const Ptr& rotated) {
  store_row(row, rotated, scale_for(rotate_row(row, rotated), largest_code));
}

void quantise_to_16_bits(const Row& row, const Ptr& copy) {
  KernelBuilder& b = *copy.builder;
  const int lanes = b.machine().lanes(F32);
  const Var magnitudes(splat(b.integer(0, I32), lanes));
  const Var squares(splat(b.number(0, F32), lanes));
  for_each_block(b, row.length, rotation_block, [&](const Val& number, int64_t count) {
    Val sum = b.number(0, F32);
    for (int i = 0; i < rotation_block; i += lanes) {
      const Val x = load_below(row.x + number * rotation_block, i, count, lanes);
      store(copy + (number * rotation_block + i), x);
      magnitudes.set(max(magnitudes, magnitude_bits(x)));
      sum = fma(x, x, sum);
    }
    squares.set(squares + sum);
  });
  // Where the squares leave the range of f32, the largest element bounds the length.
  const Val largest = largest_of(magnitudes);
  const double longest = longest_in_16_bits(row.length);
  const Val length = native_function(MathFunction::Sqrt, fold_lanes(ExprKind::Add, squares));
  const Val by_length = select((0x1p-50 < largest) & (length < INFINITY), length * (1 / longest),
                               largest * (std::sqrt(row.length) / longest));
  store_row(row, copy, max(scale_for(largest, INT16_MAX), by_length));
}

/// Lane `i` is vector `i`, folded. There are as many vectors as lanes.
Val fold_each(ExprKind combine, std::vector<Val> vectors) {
  const int lanes = vectors[0].lanes;
  // Each round halves the vectors, and the lanes that each of the originals has in them.
  for (int own = lanes / 2; own > 0; own /= 2) {
    const auto half = [&](int which) {
      std::vector<int> picks(lanes);
      for (int i = 0; i < lanes; ++i) picks[i] = (i / own * 2 + which) * own + i % own;
      return picks;
    };
    for (std::size_t i = 0; i < vectors.size(); i += 2) {
      const Val lower = pick_lanes(vectors[i], vectors[i + 1], half(0));
      vectors[i / 2] = binary(combine, lower, pick_lanes(vectors[i], vectors[i + 1], half(1)));
    }
    vectors.resize(vectors.size() / 2);
  }
  return vectors[0];
}

/// It takes as many blocks at a time as a vector has lanes, so that their scales are one vector.
class BlockQuantiser {
 public:
  explicit BlockQuantiser(Step& step)
      : b_(step.builder),
        lanes_(b_.machine().lanes(F32)),
        block_(step.anchor()->attributes.integer("block")),
        zero_(step.anchor()->attributes.integer("zero")),
        partial_(step.scratch(I32, lanes_ * lanes_)),
        reciprocals_(step.scratch(F32, lanes_)) {
    if (step.anchor()->attributes.integer("rotates") != 0)
      rotated_ = step.scratch(F32, step.anchor()->output()->shape().back());
  }

  void quantise(Row row) const {
    if (rotated_) {
      rotate_row(row, *rotated_);
      row.x = *rotated_;
      row.length = round_up(row.length, rotation_block);
    }
    for_each_block(b_, row.length, block_ * lanes_, [&](const Val& number, int64_t length) {
      quantise_some(row, number * lanes_, length);
    });
  }

 private:
  /// Takes a vector of a block, the block's number, and the vector's place among all those blocks.
  using Visit = std::function<Val(const Val& x, const Val& number, const Val& place)>;

  /// Lane `i` folds what `visit` gives for the vectors of block `i`.
  Val fold_blocks(const Ptr& x, int64_t length, ExprKind combine, const Visit& visit) const {
    const auto fold_one = [&](const Val& number, int64_t count) {
      std::optional<Val> all;
      for (int64_t i = 0; i < block_; i += lanes_) {
        const Val own =
            visit(load_below(x + number * block_, i, count, lanes_), number, number * block_ + i);
        all = all ? binary(combine, *all, own) : own;
      }
      store(partial_ + number * lanes_, all.value());
    };
    for_each_block(b_, length, block_, fold_one);
    const int64_t blocks = blocks_in(length);
    if (blocks > ceil_div(length, block_)) fold_one(b_.integer(blocks - 1), 0);
    std::vector<Val> vectors(lanes_, splat(b_.integer(0, I32), lanes_));
    for (int64_t i = 0; i < blocks; ++i) vectors[i] = load(partial_ + i * lanes_, lanes_);
    return fold_each(combine, vectors);
  }

  int64_t blocks_in(int64_t length) const {
    return round_up(length, slice_length(block_)) / block_;
  }

  void quantise_some(const Row& row, const Val& first, int64_t length) const {
    const Ptr x = row.x + first * block_;
    const Val largest =
        fold_blocks(x, length, ExprKind::Max,
                    [](const Val& v, const Val&, const Val&) { return magnitude_bits(v); });
    const Val scales = scale_for(reinterpret(largest, F32), largest_code);
    store(reciprocals_, 1 / scales);
    const Val sums = fold_blocks(
        x, length, ExprKind::Add, [&](const Val& v, const Val& number, const Val& place) {
          const Val shift = v.like(shifter);
          const Val codes = reinterpret(fma(v, load(reciprocals_ + number), shift), I32) -
                            reinterpret(shift, I32);
          store(row.results[0] + (first * block_ + place), convert(codes, I8));
          return codes;
        });
    const int64_t blocks = blocks_in(length);
    const Mask inside = blocks == lanes_ ? Mask() : first_lanes(b_.integer(blocks), lanes_);
    store(row.results[1] + first, scales, inside);
    store(row.results[2] + first, sums * -zero_, inside);
    store(row.results[3] + first, convert(sums, F32) * scales, inside);
  }

  KernelBuilder& b_;
  int lanes_;
  int64_t block_;
  int64_t zero_;
  Ptr partial_;  // a vector for each block
  Ptr reciprocals_;
  std::optional<Ptr> rotated_;
};

}  // namespace

void emit_row_quantisation(Step& step, const CpuTarget& /*cpu*/) {
  const Node& node = *step.anchor();
  if (node.is("QuantiseBlocks")) {
    const BlockQuantiser quantiser(step);
    return for_each_row(step, [&](const Row& row) { quantiser.quantise(row); });
  }
  const Ptr scratch = step.scratch(F32, node.output()->shape().back());
  const auto quantise = node.output()->dtype() == I16 ? quantise_to_16_bits : quantise_rotated;
  for_each_row(step, [&](const Row& row) { quantise(row, scratch); });
}

}  // namespace tenon
