// Winograd convolution, with both transforms fused. For a block of patches and one panel of
// filters:
//
//   transform the patches into scratch, unless the last panel has left them there
//   for each point, multiply [patches x channels] by [channels x filters] with the register tile
//   transform the products back, and run the epilogue on the pixels that lie inside the image
//
// A block is small enough for all of that to stay in L2.
//
// The transforms mix all the inputs of a patch, so the error of each output follows the largest of
// them, also one that lies outside its window. A patch is therefore computed again, directly, if
// some window of it is far smaller than the rest, or if any of its outputs is not finite.
#include "backends/cpu/ops/winograd.h"

#include <cmath>
#include <numeric>

#include "backends/cpu/kernels/epilogue.h"
#include "backends/cpu/kernels/families.h"
#include "backends/cpu/kernels/long_sum.h"
#include "ops/window.h"
#include "support/tensor_data.h"

namespace tenon {
namespace {

using Vals = std::vector<Val>;

Val scaled_sum(double factor, const Val& x, const Val& y) {
  if (std::abs(factor) == 1) return factor > 0 ? y + x : y - x;
  return fma(x.like(factor), x, y);
}

/// For each point, the inputs weighted by the coefficients of the polynomial that is zero at all
/// the other points. Opposite points share their even and odd parts.
Vals evaluate(const Vals& d, const std::vector<double>& points) {
  if (points.size() == 1) return {d[2] - d[0], d[2] + d[1], d[2] - d[1], d[3] - d[1]};
  const double a = points[0];
  const double b = points[1];
  const auto at_an_end = [&](int i) {
    return scaled_sum(a * a * b * b, d[i], scaled_sum(-a * a - b * b, d[i + 2], d[i + 4]));
  };
  Vals result{at_an_end(0)};
  for (const auto& [point, other] : {std::pair{a, b}, {b, a}}) {
    const Val even = scaled_sum(-other * other, d[2], d[4]);
    const Val odd = scaled_sum(-other * other, d[1], d[3]);
    result.insert(result.end(), {scaled_sum(point, odd, even), scaled_sum(-point, odd, even)});
  }
  result.push_back(at_an_end(1));
  return result;
}

/// Output `i` weights each product by the `i`th power of its point.
Vals interpolate(const Vals& m, const std::vector<double>& points) {
  if (points.size() == 1) return {m[0] + (m[1] + m[2]), (m[1] - m[2]) + m[3]};
  const double a = points[0];
  const double b = points[1];
  const Vals even{m[1] + m[2], m[3] + m[4]};
  const Vals odd{m[1] - m[2], m[3] - m[4]};
  return {m[0] + even[0] + even[1], scaled_sum(a, odd[0], odd[1] * b),
          scaled_sum(a * a, even[0], even[1] * (b * b)),
          scaled_sum(a * a * a, odd[0], scaled_sum(b * b * b, odd[1], m[5]))};
}

/// Applies `transform` down the columns of a square, and then along its rows.
void transform_square(int side, const std::function<Vals(const Vals&)>& transform,
                      const std::function<Val(int, int)>& read,
                      const std::function<void(int, Vals)>& write_row) {
  std::vector<Vals> rows;
  for (int x = 0; x < side; ++x) {
    Vals column;
    for (int y = 0; y < side; ++y) column.push_back(read(y, x));
    column = transform(column);
    rows.resize(column.size());
    for (std::size_t y = 0; y < column.size(); ++y) rows[y].push_back(column[y]);
  }
  for (int y = 0; y < std::ssize(rows); ++y) write_row(y, transform(rows[y]));
}

/// The size of a patch's inputs, in squares of 2 x 2 pixels. Each window holds one whole square.
class Magnitudes {
 public:
  Magnitudes(KernelBuilder& b, int side, int lanes) : squares_(side / 2) {
    for (int i = 0; i < squares_ * squares_; ++i)
      sums_.emplace_back(splat(b.number(0, DType::F32), lanes));
  }

  void add(int row, int column, const Val& x, const Val& importance) const {
    const Var& sum = sums_[row / 2 * squares_ + column / 2];
    sum.set(fma(native_function(MathFunction::Abs, x), importance, sum));
  }

  /// Whether no input dwarfs the window of any of the first `rows` x `columns` outputs.
  Val are_even(const Val& rows, const Val& columns) const {
    Val largest = rows.builder->number(0, DType::F32);
    Val least = largest.like(INFINITY);
    for (int i = 0; i < squares_ * squares_; ++i) {
      const Val sum = fold_lanes(ExprKind::Add, sums_[i]);
      // Square n lies in the windows of the outputs 2n - 1 and 2n.
      const Val is_needed = (i / squares_ * 2 <= rows) & (i % squares_ * 2 <= columns);
      largest = select(largest < sum, sum, largest);
      least = select(is_needed & (sum < least), sum, least);
    }
    return largest * (1 / most_contrast) <= least;
  }

 private:
  /// An output's error is at most about 1e-6 of its own terms, times this.
  static constexpr double most_contrast = 16;

  int squares_;  // along a side
  std::vector<Var> sums_;
};

class WinogradKernel {
 public:
  WinogradKernel(Step& step, const CpuTarget& cpu)
      : step_(step),
        b_(step.builder),
        node_(*step.anchor()),
        window_(Window::of(node_)),
        outputs_(static_cast<int>(node_.attributes.integer("tile"))),
        side_(outputs_ + 2),
        transformed_(node_.input(1)->dtype()),
        instruction_(transformed_ == DType::F32 ? MatrixInstruction::multiply_add(DType::F32)
                                                : cpu.dot_product(transformed_, transformed_)),
        tile_(cpu.tile(DType::F32, node_.input(1)->shape().back().constant() / instruction_.depth)),
        channels_(node_.input()->shape().back().constant()),
        panels_(node_.input(1)->shape()[0].constant()),
        grid_{node_.output()->shape()[0], ceil_div(window_.output[0], outputs_),
              ceil_div(window_.output[1], outputs_)},
        pixel_(step.new_axes(node_.output()->shape())),
        epilogue_(step, pixel_),
        point_sum_(DType::F32, steps(), tile_.rows * tile_.width()),
        direct_sum_(DType::F32, taps * channels_, direct_pixels * tile_.width()) {
    // Weights that stay in L2 need no long blocks. Those that stream need three tiles to hide
    // behind.
    const int64_t l2 = cpu.l2_bytes;
    const int64_t tile_bytes = points() * tile_.rows * (steps() + tile_.width()) * element_bytes;
    is_cached_ = node_.input(1)->type.bytes().constant() <= l2 * 2 / 3;
    block_tiles_ = is_cached_ ? 2 : std::clamp<int64_t>(l2 / 2 / tile_bytes, 3, 8);

    inputs_ = step.scratch(DType::F32, points() * point_stride(patch_stride()));
    products_ = step.scratch(DType::F32, points() * point_stride(tile_.width()));
    pixels_ = step.scratch(DType::F32, tile_.width() * outputs_ * outputs_);
    totals_ =
        step.scratch(DType::U8, std::max(point_sum_.scratch_bytes(), direct_sum_.scratch_bytes()));
    zeros_ = step.scratch(DType::F32, round_up(channels_, tile_.lanes));
    are_even_ = step.scratch(DType::Bool, block_tiles_ * tile_.rows);
  }

  void emit() {
    const Size row_tiles = ceil_div(product(grid_), tile_.rows);
    const Size blocks = ceil_div(row_tiles, block_tiles_);
    step_.call.kind = "conv";
    step_.call.tiles = blocks * panels_;
    if (step_.call.tiles == 0) return;

    b_.for_range(b_.integer(0), b_.integer(channels_), tile_.lanes, [&](const Val& c) {
      store(zeros_ + c, splat(b_.number(0, DType::F32), tile_.lanes));
    });
    b_.for_range(b_.begin(), b_.end(), 1, [&](const Val& number) {
      const Val block = quotient(number, b_.integer(panels_));
      const Val panel = number - block * panels_;
      const auto start_of = [&](const Val& i) {
        return quotient(i * b_.size(row_tiles), b_.size(blocks)) * tile_.rows;
      };
      const Val first = start_of(block);
      const Val count = min(start_of(block + 1), b_.size(product(grid_))) - first;
      b_.if_else(equal(panel, 0) | equal(number, b_.begin()), [&] {
        b_.for_range(count, [&](const Val& row) { transform_patch(first + row, row); });
      });
      multiply(panel, count);
      b_.for_range(count, [&](const Val& row) { finish_patch(first + row, row, panel); });
    });
  }

 private:
  static constexpr int64_t element_bytes = sizeof(float);
  static constexpr int64_t taps = 9;
  static constexpr int direct_pixels = 4;  // in one register tile

  int64_t points() const { return int64_t{side_} * side_; }
  int64_t steps() const { return channels_ / instruction_.depth; }
  int64_t patch_stride() const { return round_up(steps(), tile_.lanes); }
  /// A line between the points keeps them from sharing cache sets.
  int64_t point_stride(int64_t row) const {
    return block_tiles_ * tile_.rows * row + buffer_alignment / element_bytes;
  }

  /// The image of a patch, and its first output pixel.
  Vals position_of(const Val& patch) const {
    const Val line = quotient(patch, b_.size(grid_[2]));
    const Val image = quotient(line, b_.size(grid_[1]));
    return {image, (line - image * b_.size(grid_[1])) * outputs_,
            (patch - line * b_.size(grid_[2])) * outputs_};
  }

  /// How many rows (0) or columns (1) of the patch at `position` lie inside the result.
  Val outputs_inside(const Vals& position, int axis) const {
    return min(b_.size(window_.output[axis]) - position[axis + 1], outputs_);
  }

  /// Whether row (0) or column (1) `i` of the patch's inputs lies in the image, not in its padding.
  Val is_in_image(const Vals& position, int axis, const Val& i) const {
    const Val at = position[axis + 1] - b_.size(window_.padding[axis]) + i;
    return (0 <= at) & (at < b_.size(node_.input()->shape()[axis + 1]));
  }

  /// The first input of the patch, which may lie in the padding.
  Ptr corner_of(const Vals& position) const {
    const std::vector<Size>& strides = step_.layout(node_.input()).strides;
    Ptr corner = step_.pointer(node_.input()) + position[0] * b_.size(strides[0]);
    for (const int axis : {0, 1}) {
      corner = corner +
               (position[axis + 1] - b_.size(window_.padding[axis])) * b_.size(strides[axis + 1]);
    }
    return corner;
  }

  /// The patch's input pixels, row by row. One in the padding is a run of zeros.
  std::vector<Ptr> pixels_of(const Vals& position) const {
    const std::vector<Size>& strides = step_.layout(node_.input()).strides;
    const Ptr corner = corner_of(position);
    std::vector<Ptr> pixels;
    for (int i = 0; i < side_; ++i) {
      for (int j = 0; j < side_; ++j) {
        const Val is_inside =
            is_in_image(position, 0, b_.integer(i)) & is_in_image(position, 1, b_.integer(j));
        pixels.push_back(select(is_inside, corner + b_.size(strides[1] * i + strides[2] * j),
                                zeros_.as(corner.dtype)));
      }
    }
    return pixels;
  }

  void transform_patch(const Val& patch, const Val& row) const {
    const Vals position = position_of(patch);
    const std::vector<Ptr> pixels = pixels_of(position);
    const Magnitudes magnitudes(b_, side_, tile_.lanes);
    const Size channel = Size::axis(0, channels_);
    const auto transform = [&](Scope& lanes) {
      const Val c = lanes.scalar(channel);
      const Val importance = load(step_.pointer(node_.input(3)) + c, tile_.lanes, lanes.mask());
      const auto read = [&](int i, int j) {
        const Val x = load(pixels[i * side_ + j] + c, tile_.lanes, lanes.mask());
        magnitudes.add(i, j, x, importance);
        return x;
      };
      const Ptr target = (inputs_ + row * patch_stride()).as(transformed_) + c;
      const int64_t stride = point_stride(patch_stride()) * instruction_.depth;
      const auto write = [&](int i, Vals line) {
        if (transformed_ == DType::BF16) line = round_to_bf16(line);
        for (int j = 0; j < side_; ++j) store(target + (i * side_ + j) * stride, line[j]);
      };
      transform_square(
          side_, [&](const Vals& d) { return evaluate(d, winograd_points(outputs_)); }, read,
          write);
    };
    Scope(b_).for_lanes(channel, b_.integer(0), b_.integer(channels_), tile_.lanes, transform);
    store(are_even_ + row,
          magnitudes.are_even(outputs_inside(position, 0), outputs_inside(position, 1)));
  }

  void multiply(const Val& panel, const Val& patches) const {
    const int64_t slab = steps() * tile_.width();
    const DType operands = instruction_.lane_type(transformed_);
    const Val tiles = quotient(patches + (tile_.rows - 1), b_.integer(tile_.rows));
    const auto all_tiles = static_cast<int64_t>(ceil_div(product(grid_), tile_.rows).typical());
    const SlabPrefetch prefetch(tile_.width() * element_bytes, tiles,
                                std::min(block_tiles_, all_tiles));
    b_.for_range(b_.integer(points()), [&](const Val& point) {
      const Ptr right =
          step_.pointer(node_.input(1)).as(operands) + (panel * points() + point) * slab;
      b_.for_range(tiles, [&](const Val& i) {
        const Val first = i * tile_.rows;
        const Ptr left =
            inputs_.as(operands) + (point * point_stride(patch_stride()) + first * patch_stride());
        const Ptr ahead = prefetch.share(right + slab, i, b_.integer(steps()));
        dispatch_count(
            min(patches - first, tile_.rows), product(grid_), tile_.rows, [&](int height) {
              const RegisterTile tile(b_, {height, tile_.vectors, tile_.lanes}, instruction_);
              point_sum_.add_all(tile, totals_, b_.integer(steps()), 4, [&](const Val& k) {
                if (!is_cached_) prefetch.step(ahead, k);
                tile.accumulate([&](int row) { return load(left + row * patch_stride() + k); },
                                right + k * tile_.width());
              });
              tile.store_to(
                  products_ + (point * point_stride(tile_.width()) + first * tile_.width()),
                  b_.integer(tile_.width()));
            });
      });
    });
  }

  /// Leaves the patch's outputs among the pixels, and tells whether they are all finite.
  Val transform_back(const Val& row) const {
    const Var total(splat(b_.number(0, DType::F32), tile_.lanes));
    b_.for_range(b_.integer(0), b_.integer(tile_.width()), tile_.lanes, [&](const Val& column) {
      const Ptr products = products_ + (row * tile_.width() + column);
      transform_square(
          side_, [&](const Vals& m) { return interpolate(m, winograd_points(outputs_)); },
          [&](int i, int j) {
            return load(products + (i * side_ + j) * point_stride(tile_.width()), tile_.lanes);
          },
          [&](int i, const Vals& line) {
            for (int j = 0; j < outputs_; ++j)
              store(pixels_ + column + (i * outputs_ + j) * tile_.width(), line[j]);
            total.set(total + std::accumulate(line.begin() + 1, line.end(), line[0]));
          });
    });
    return !any_lane(is_nan(total * 0));
  }

  /// Leaves the same outputs there as a convolution without this method has.
  void compute_directly(const Vals& position, const Val& panel) const {
    const std::vector<Size>& strides = step_.layout(node_.input()).strides;
    const Ptr corner = corner_of(position);
    const Val width = b_.integer(tile_.width());
    const Val end = outputs_inside(position, 0) * outputs_;
    b_.for_range(b_.integer(0), end, direct_pixels, [&](const Val& first_pixel) {
      const RegisterTile tile(b_, {direct_pixels, tile_.vectors, tile_.lanes}, DType::F32);
      b_.for_range(b_.integer(taps), [&](const Val& tap) {
        const Val tap_row = quotient(tap, b_.integer(3));
        std::vector<Ptr> inputs;
        for (int pixel = 0; pixel < direct_pixels; ++pixel) {
          const Val i = quotient(first_pixel, b_.integer(outputs_)) + tap_row + pixel / outputs_;
          const Val j = tap - tap_row * 3 + pixel % outputs_;
          inputs.push_back(select(is_in_image(position, 0, i) & is_in_image(position, 1, j),
                                  corner + (i * b_.size(strides[1]) + j * b_.size(strides[2])),
                                  zeros_.as(corner.dtype)));
        }
        const Ptr weights =
            step_.pointer(node_.input(2)) + (panel * taps + tap) * channels_ * width;
        const auto add_channels = [&](const Val& first, const Val& count) {
          b_.for_range(first, first + count, 1, [&](const Val& c) {
            tile.accumulate([&](int pixel) { return load(inputs[pixel] + c); },
                            weights + c * width);
          });
        };
        direct_sum_.add(tile, totals_, tap * channels_, b_.integer(channels_), add_channels);
      });
      tile.store_to(pixels_ + first_pixel * width, width);
    });
  }

  void finish_patch(const Val& patch, const Val& row, const Val& panel) const {
    const Vals position = position_of(patch);
    const Val is_finite = transform_back(row);
    b_.if_rarely(!(is_finite & load(are_even_ + row)), [&] { compute_directly(position, panel); });
    epilogue_.finish_panel(Loop(pixel_[3]), tile_, panel, [&](const Epilogue::Row& finish) {
      b_.for_range(outputs_inside(position, 0), [&](const Val& i) {
        b_.for_range(outputs_inside(position, 1), [&](const Val& j) {
          Scope pixel(b_);
          pixel.bind(pixel_[0], position[0]);
          pixel.bind(pixel_[1], position[1] + i);
          pixel.bind(pixel_[2], position[2] + j);
          finish(pixel, {pixels_ + (i * outputs_ + j) * tile_.width()});
        });
      });
    });
  }

  Step& step_;
  KernelBuilder& b_;
  const Node& node_;
  Window window_;
  int outputs_;
  int side_;
  DType transformed_;
  MatrixInstruction instruction_;
  TileShape tile_;
  int64_t channels_;
  int64_t panels_;
  Shape grid_;  // of patches: images, rows, columns
  Index pixel_;
  Epilogue epilogue_;
  LongSum point_sum_;
  LongSum direct_sum_;
  bool is_cached_ = false;
  int64_t block_tiles_ = 0;
  // In scratch.
  Ptr inputs_;    // [point][patch][channel]
  Ptr products_;  // [point][patch][filter]
  Ptr pixels_;    // of one patch
  Ptr totals_;    // of a long sum
  Ptr zeros_;     // a pixel of the padding
  Ptr are_even_;  // by patch
};

}  // namespace

void emit_winograd(Step& step, const CpuTarget& cpu) { WinogradKernel(step, cpu).emit(); }

}  // namespace tenon
