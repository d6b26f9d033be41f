// The registers hold the integer sums of one block. After each, they are scaled and added to the
// parked sums, which stay in L1. The weights are unpacked in registers, so that memory holds and
// moves only their 4 bits.
#include "backends/cpu/kernels/cpu_builder.h"
#include "backends/cpu/kernels/product/micro_kernel.h"
#include "backends/cpu/ops/block_products.h"
#include "support/tensor_data.h"

namespace tenon {
namespace {

using enum DType;
using enum BlockOperand::Number;

/// One row takes its weights as fast as memory gives them. This many bytes ahead cover its latency.
constexpr int64_t streaming_distance = 4096;

class BlockKernel final : public MicroKernel {
 public:
  BlockKernel(Step& step, const Product& product, const Blocking& blocking)
      : step_(step),
        b_(step.builder),
        blocking_(blocking),
        shape_(blocking.tile),
        blocks_(product.slices().constant()),
        steps_(product.steps_per_slice().constant()) {}

  void add_slab(const Scope& /*matrix*/, const Val& first_row, int height, const Slab& slab,
                const Ptr& ahead, const ParkedSums& parked) const override {
    b_.if_else(equal(slab.begin, 0), [&] {
      RegisterTile(b_, {height, shape_.vectors, shape_.lanes}, F32)
          .store_to(parked.sums, b_.integer(shape_.width()));
    });
    const Tile tile{*step_.anchors()[slab.anchor], first_row, height, slab.panel, parked.sums};
    b_.for_range(slab.length, [&](const Val& i) {
      const Ptr weights = slab.right + i * (steps_ * shape_.width());
      add_block(tile, slab.begin + i, weights, [&](const Val& k) {
        if (!blocking_.prefetches_right) return;
        if (height > 1) return slab.prefetch.step(ahead, i * steps_ + k);
        const Ptr next = (weights + k * shape_.width()).as(U8) + streaming_distance;
        for (int64_t at = 0; at < shape_.width() * bytes_of(U32); at += buffer_alignment)
          prefetch(next + at, CacheLevel::L1);
      });
    });
  }

 private:
  struct Tile {
    const Node& anchor;
    Val first_row;
    int height;
    Val panel;
    Ptr sums;
  };

  /// Where an operand that has `per_block` elements for each block of a row holds this one.
  Ptr of_left(const Tile& tile, BlockOperand::Number operand, int row, const Val& block,
              int64_t per_block = 1) const {
    return step_.pointer(tile.anchor.input(operand)) +
           (tile.first_row * blocks_ + block) * per_block + row * blocks_ * per_block;
  }

  /// One vector of a row of the tile's panel.
  Val of_right(const Tile& tile, BlockOperand::Number operand, const Val& row, int vector) const {
    const Value* packed = tile.anchor.input(operand);
    const Val start = (tile.panel * b_.size(packed->shape()[1]) + row) * shape_.width();
    return load(step_.pointer(packed) + start + int64_t{vector} * shape_.lanes, shape_.lanes);
  }

  void add_block(const Tile& tile, const Val& block, const Ptr& weights,
                 const std::function<void(const Val&)>& at_each_step) const {
    const MatrixInstruction& instruction = blocking_.instruction;
    const RegisterTile sums(b_, {tile.height, shape_.vectors, shape_.lanes}, instruction);
    // A zero point that all columns share costs nothing if the sums start from its term.
    const auto add_zero_point = [&] {
      for (int row = 0; row < tile.height; ++row) {
        const Val term =
            load(of_left(tile, Sums, row, block)) * -tile.anchor.attributes.integer("zero");
        for (int i = 0; i < shape_.vectors; ++i) sums.at(row, i).set(sums.at(row, i) + term);
      }
    };
    if (instruction.join_parts == nullptr) add_zero_point();
    constexpr int64_t most_unrolled = 4;
    for_range_unrolled(b_.integer(steps_), static_cast<int>(std::min(steps_, most_unrolled)),
                       [&](const Val& k) {
                         at_each_step(k);
                         add_step(tile, sums, block, k, weights + k * shape_.width());
                       });
    if (instruction.join_parts != nullptr) {
      for (int row = 0; row < tile.height; ++row) {
        for (int i = 0; i < shape_.vectors; ++i)
          sums.at(row, i).set(instruction.join_parts(sums.at(row, i)));
      }
      add_zero_point();
    }
    scale_and_park(tile, sums, block);
  }

  void add_step(const Tile& tile, const RegisterTile& sums, const Val& block, const Val& k,
                const Ptr& weights) const {
    constexpr int64_t lower_halves = 0x0f0f0f0f;
    for (const int half : {0, 1}) {
      sums.accumulate(
          [&](int row) {
            const Ptr codes = of_left(tile, Codes, row, block, steps_ * nibbles_in_a_lane);
            return load(codes.as(U32) + (2 * k + half));
          },
          [&](int i) {
            const Val both = load(weights + int64_t{i} * shape_.lanes, shape_.lanes);
            return (both >> (half * nibble_bits)) & lower_halves;
          });
    }
  }

  std::optional<Val> zero_points(const Tile& tile, const Val& row, int vector) const {
    if (tile.anchor.inputs().size() <= ZeroPoints) return std::nullopt;
    const Value& points = *tile.anchor.input(ZeroPoints);
    if (points.dtype() != U8) return of_right(tile, ZeroPoints, row, vector);
    const Val plane = b_.size(points.shape()[1]);
    const Val is_upper = plane <= row;
    const Val both =
        convert(of_right(tile, ZeroPoints, select(is_upper, row - plane, row), vector), I32);
    return convert((both >> (convert(is_upper, I32) * nibble_bits)) & largest_nibble, F32);
  }

  void scale_and_park(const Tile& tile, const RegisterTile& sums, const Val& block) const {
    const Val own =
        quotient(block, b_.integer(tile.anchor.attributes.integer("blocks_for_a_scale")));
    // LLVM would try to keep the parked sums in registers too, and spill them all.
    const Ptr parked = opaque(tile.sums);
    std::vector<Val> scales;
    std::vector<std::optional<Val>> points;
    for (int i = 0; i < shape_.vectors; ++i) {
      scales.push_back(of_right(tile, WeightScales, own, i));
      points.push_back(zero_points(tile, own, i));
    }
    for (int row = 0; row < tile.height; ++row) {
      const Val left_scale = load(of_left(tile, Scales, row, block));
      const Val left_sum = convert(-load(of_left(tile, Sums, row, block)), F32);
      for (int i = 0; i < shape_.vectors; ++i) {
        Val centred = convert(sums.at(row, i), F32);
        if (const std::optional<Val>& point = points[i]) centred = fma(*point, left_sum, centred);
        const Ptr place = parked + (row * shape_.width() + int64_t{i} * shape_.lanes);
        store(place, fma(centred * left_scale, scales[i], load(place, shape_.lanes)));
      }
    }
  }

  Step& step_;
  KernelBuilder& b_;
  const Blocking& blocking_;
  TileShape shape_;
  int64_t blocks_;
  int64_t steps_;  // in a block
};

}  // namespace

std::unique_ptr<MicroKernel> block_kernel(Step& step, const Product& product,
                                          const Blocking& blocking) {
  return std::make_unique<BlockKernel>(step, product, blocking);
}

}  // namespace tenon
