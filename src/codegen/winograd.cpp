// Winograd convolution, with both transforms fused. For a block of patches and one panel of
// filters:
//
//   transform the patches into scratch, unless the last panel has left them there
//   for each point, multiply [patches x channels] by [channels x filters] with the register tile
//   transform the products back, and run the epilogue on the pixels that lie inside the image
//
// A block is small enough for all of that to stay in L2.
#include "ops/winograd.h"

#include "codegen/product.h"
#include "codegen/register_tile.h"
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

class WinogradKernel {
 public:
  explicit WinogradKernel(Step& step)
      : step_(step),
        b_(step.builder),
        node_(*step.anchor()),
        window_(Window::of(node_)),
        outputs_(static_cast<int>(node_.attributes.integer("tile"))),
        side_(outputs_ + 2),
        transformed_(node_.input(1)->dtype()),
        group_(element_bytes / bytes_of(transformed_)),
        tile_(b_.target().tile(DType::F32, node_.input(1)->shape().back().constant() / group_)),
        channels_(node_.input()->shape().back().constant()),
        panels_(node_.input(1)->shape()[0].constant()),
        grid_{node_.output()->shape()[0], ceil_div(window_.output[0], outputs_),
              ceil_div(window_.output[1], outputs_)},
        pixel_(step.new_axes(node_.output()->shape())),
        epilogue_(step.epilogue_at(pixel_)) {
    // Weights that stay in L2 need no long blocks. Those that stream need three tiles to hide
    // behind.
    const int64_t l2 = b_.target().l2_bytes;
    const int64_t tile_bytes = points() * tile_.rows * (steps() + tile_.width()) * element_bytes;
    is_cached_ = node_.input(1)->type.bytes().constant() <= l2 * 2 / 3;
    block_tiles_ = is_cached_ ? 2 : std::clamp<int64_t>(l2 / 2 / tile_bytes, 3, 8);
  }

  void emit() {
    const Size row_tiles = ceil_div(product(grid_), tile_.rows);
    const Size blocks = ceil_div(row_tiles, block_tiles_);
    step_.call.kind = "conv";
    step_.call.tiles = blocks * panels_;
    step_.call.scratch_bytes =
        (pixels_start() + outputs_ * outputs_ * tile_.width()) * element_bytes;
    if (step_.call.tiles == 0) return;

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

  int64_t points() const { return int64_t{side_} * side_; }
  int64_t steps() const { return channels_ / group_; }
  // Scratch: [point][patch][channel], [point][patch][filter], and the pixels of one patch. A line
  // between the points keeps them from sharing cache sets.
  int64_t patch_stride() const { return round_up(steps(), tile_.lanes); }
  int64_t point_stride(int64_t row) const {
    return block_tiles_ * tile_.rows * row + buffer_alignment / element_bytes;
  }
  int64_t products_start() const { return points() * point_stride(patch_stride()); }
  int64_t pixels_start() const { return products_start() + points() * point_stride(tile_.width()); }
  Ptr scratch() const { return b_.scratch(DType::F32); }

  /// The image of a patch, and its first output pixel.
  Vals position_of(const Val& patch) const {
    const Val line = quotient(patch, b_.size(grid_[2]));
    const Val image = quotient(line, b_.size(grid_[1]));
    return {image, (line - image * b_.size(grid_[1])) * outputs_,
            (patch - line * b_.size(grid_[2])) * outputs_};
  }

  void transform_patch(const Val& patch, const Val& row) const {
    const Value& x = *node_.input();
    const std::vector<Size>& strides = step_.layout(&x).strides;
    const Vals position = position_of(patch);
    Ptr corner = step_.pointer(&x) + position[0] * b_.size(strides[0]);
    std::array<Vals, 2> inside;
    Val is_interior = b_.integer(1, DType::Bool);
    for (const int axis : {0, 1}) {
      const Val start = position[axis + 1] - b_.size(window_.padding[axis]);
      corner = corner + start * b_.size(strides[axis + 1]);
      for (int i = 0; i < side_; ++i)
        inside.at(axis).push_back((0 <= start + i) & (start + i < b_.size(x.shape()[axis + 1])));
      is_interior = is_interior & inside.at(axis).front() & inside.at(axis).back();
    }
    const auto transform = [&](bool checks_padding) {
      const Size channel = Size::axis(0, channels_);
      Scope(b_).for_lanes(
          channel, b_.integer(0), b_.integer(channels_), tile_.lanes, [&](Scope& lanes) {
            const Val c = lanes.scalar(channel);
            const auto read = [&](int i, int j) {
              const Ptr source = corner + c + b_.size(strides[1] * i + strides[2] * j);
              return load(checks_padding
                              ? select(inside[0][i] & inside[1][j], source, b_.zeros(source.dtype))
                              : source,
                          tile_.lanes, lanes.mask());
            };
            const Ptr target = (scratch() + row * patch_stride()).as(transformed_) + c;
            transform_square(
                side_, [&](const Vals& d) { return evaluate(d, winograd_points(outputs_)); }, read,
                [&](int i, Vals line) {
                  if (transformed_ == DType::BF16) line = round_to_bf16(line);
                  for (int j = 0; j < side_; ++j)
                    store(target + (i * side_ + j) * point_stride(patch_stride()) * group_,
                          line[j]);
                });
          });
    };
    b_.if_else(is_interior, [&] { transform(false); }, [&] { transform(true); });
  }

  void multiply(const Val& panel, const Val& patches) const {
    const int64_t slab = steps() * tile_.width();
    const DType operands = group_ == 1 ? DType::F32 : DType::U32;
    const Val tiles = quotient(patches + (tile_.rows - 1), b_.integer(tile_.rows));
    const auto all_tiles = static_cast<int64_t>(ceil_div(product(grid_), tile_.rows).typical());
    const SlabPrefetch prefetch(tile_.width() * element_bytes, tiles,
                                std::min(block_tiles_, all_tiles));
    b_.for_range(b_.integer(points()), [&](const Val& point) {
      const Ptr right =
          step_.pointer(node_.input(1)).as(operands) + (panel * points() + point) * slab;
      b_.for_range(tiles, [&](const Val& i) {
        const Val first = i * tile_.rows;
        const Ptr left = scratch().as(operands) +
                         (point * point_stride(patch_stride()) + first * patch_stride());
        const Ptr ahead = prefetch.share(right + slab, i, b_.integer(steps()));
        dispatch_count(
            min(patches - first, tile_.rows), product(grid_), tile_.rows, [&](int height) {
              const RegisterTile tile(b_, {height, tile_.vectors, tile_.lanes}, DType::F32,
                                      group_ == 1 ? std::nullopt : std::optional(transformed_));
              for_range_unrolled(b_.integer(steps()), 4, [&](const Val& k) {
                if (!is_cached_) prefetch.step(ahead, k);
                tile.accumulate([&](int row) { return load(left + row * patch_stride() + k); },
                                right + k * tile_.width());
              });
              tile.store_to(scratch() + products_start() +
                                (point * point_stride(tile_.width()) + first * tile_.width()),
                            b_.integer(tile_.width()));
            });
      });
    });
  }

  void finish_patch(const Val& patch, const Val& row, const Val& panel) const {
    const Ptr pixels = scratch() + pixels_start();
    b_.for_range(b_.integer(0), b_.integer(tile_.width()), tile_.lanes, [&](const Val& column) {
      const Ptr products = scratch() + products_start() + (row * tile_.width() + column);
      transform_square(
          side_, [&](const Vals& m) { return interpolate(m, winograd_points(outputs_)); },
          [&](int i, int j) {
            return load(products + (i * side_ + j) * point_stride(tile_.width()), tile_.lanes);
          },
          [&](int i, const Vals& line) {
            for (int j = 0; j < outputs_; ++j)
              store(pixels + column + (i * outputs_ + j) * tile_.width(), line[j]);
          });
    });
    const Vals position = position_of(patch);
    const auto inside = [&](int axis) {
      return min(b_.size(window_.output[axis]) - position[axis + 1], outputs_);
    };
    emit_epilogue(epilogue_, pixel_[3], tile_, panel, [&](const RowEpilogue& finish) {
      b_.for_range(inside(0), [&](const Val& i) {
        b_.for_range(inside(1), [&](const Val& j) {
          Scope pixel(b_);
          pixel.bind(pixel_[0], position[0]);
          pixel.bind(pixel_[1], position[1] + i);
          pixel.bind(pixel_[2], position[2] + j);
          finish(pixel, pixels + (i * outputs_ + j) * tile_.width());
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
  int64_t group_;  // how many of its elements one step of the product takes
  TileShape tile_;
  int64_t channels_;
  int64_t panels_;
  Shape grid_;  // of patches: images, rows, columns
  Index pixel_;
  Step::Store epilogue_;
  bool is_cached_ = false;
  int64_t block_tiles_ = 0;
};

}  // namespace

void emit_winograd(Step& step) { WinogradKernel(step).emit(); }

}  // namespace tenon
