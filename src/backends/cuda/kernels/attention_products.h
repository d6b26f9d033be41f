// The two products of attention as one warp computes them, for 16 queries and a slice of keys that
// lie in shared memory: on the tensor cores for the 16-bit floats, and by multiply-adds for f32.
//
// Either way the scores stay in registers in the arrangement of `WarpProduct`. A thread has a
// row `r` below 8 and a column `c` below 4. It holds queries `r` and `r + 8`, and of every eight
// keys, `2 * c` and the next. The four threads of a row hold runs of features in turn.
#pragma once

#include <array>
#include <memory>

#include "backends/cuda/kernels/gpu_builder.h"

namespace tenon {

/// A matrix in shared memory. Its rows are an odd number of chunks apart, so that the same chunk of
/// eight rows lies in different banks.
struct StagedMatrix {
  /// A width is a multiple of this.
  static constexpr int width_step = 16;
  static int pitch_for(int width, DType dtype) {
    return width + chunk_bytes / static_cast<int>(bytes_of(dtype));
  }

  Ptr start;
  int width;

  int pitch() const { return pitch_for(width, start.dtype); }
  Ptr chunk_at(const Val& row, const Val& column) const {
    return (start + (row * pitch() + column)).aligned(chunk_bytes);
  }
  /// What lies below and to the right of a chunk.
  StagedMatrix from(const Val& row, const Val& column) const {
    return {chunk_at(row, column), width};
  }
  /// The same for constants, which become part of an instruction.
  Ptr chunk_at(int row, int column) const {
    return (start + int64_t{row * pitch() + column}).aligned(chunk_bytes);
  }
};

class AttentionProducts {
 public:
  static constexpr int queries = 16;
  static constexpr int rows = 8;
  static constexpr int columns = 4;
  /// What a thread holds for its two queries.
  template <class T>
  using Held = std::array<std::vector<T>, queries / rows>;

  /// For operands of this type, and slices of a multiple of 16 keys.
  static std::unique_ptr<AttentionProducts> of(GpuBuilder& b, DType dtype, int slice_keys);
  virtual ~AttentionProducts() = default;

  const int slice_keys;
  const int run_length;

  Val row() const;
  Val column() const;
  /// Combines a value over the four threads of a row. All get the same bits.
  Val across_row(Val x, const std::function<Val(const Val&, const Val&)>& combine) const;
  int held_keys() const { return slice_keys / columns; }
  /// The place in the slice of held key `i`, if `column` is 0. Each column is 2 further on.
  static int key_of(int i) { return i / 2 * 2 * columns + i % 2; }
  /// The same for the start of a run. Each column is `run_length` further on.
  int feature_of(int run) const { return run * columns * run_length; }

  Held<Var> zero_scores() const;
  static Held<Val> values_of(const Held<Var>& held) {
    return {{{held[0].begin(), held[0].end()}, {held[1].begin(), held[1].end()}}};
  }

  virtual Held<Val> multiply_keys(const StagedMatrix& queries, const StagedMatrix& keys) const = 0;
  virtual void add_values(const Held<Val>& weights, const StagedMatrix& values,
                          const Held<Var>& sums) const = 0;

 protected:
  /// The column is the two bits of the thread's number from `column_shift` up.
  AttentionProducts(GpuBuilder& b, int slice_keys, int run_length, int column_shift)
      : slice_keys(slice_keys), run_length(run_length), b(b), column_shift(column_shift) {}

  GpuBuilder& b;
  const int column_shift;
};

/// `sum` and the products of the lanes, in order.
Val add_products(const Val& a, const Val& b, Val sum);

}  // namespace tenon
