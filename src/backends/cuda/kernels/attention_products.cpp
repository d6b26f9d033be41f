#include "backends/cuda/kernels/attention_products.h"

#include "backends/cuda/kernels/warp.h"

namespace tenon {
namespace {

class OnTensorCores final : public AttentionProducts {
 public:
  OnTensorCores(GpuBuilder& b, int slice_keys, const WarpProduct& instruction)
      : AttentionProducts(b, slice_keys, /*run_length=*/2, /*column_shift=*/0),
        instruction_(instruction) {}

  Held<Val> multiply_keys(const StagedMatrix& queries, const StagedMatrix& keys) const override {
    const Val zero = b.number(0, DType::F32);
    std::vector<Sums> sums(slice_keys / side, {zero, zero, zero, zero});
    for (int position = 0; position < queries.width; position += square) {
      const std::vector<Val> left = load_matrices(b, down_first(queries).chunk_at(0, position), 4);
      for (int key = 0; key < slice_keys; key += square) {
        multiply_square(left, load_matrices(b, across_first(keys).chunk_at(key, position), 4),
                        std::span(sums).subspan(key / side));
      }
    }
    Held<Val> products;
    for (const Sums& four : sums) {
      for (int i = 0; i < 4; ++i) products[i / 2].push_back(four[i]);
    }
    return products;
  }

  void add_values(const Held<Val>& weights, const StagedMatrix& values,
                  const Held<Var>& sums) const override {
    std::vector<Sums> totals(sums[0].size());
    for (std::size_t run = 0; run < totals.size(); ++run) {
      for (int i = 0; i < 4; ++i) totals[run][i] = lane(sums[i / 2][run], b.integer(i % 2));
    }
    for (int held = 0; held < held_keys(); held += 4) {
      const std::array left{pair_at(weights[0], held), pair_at(weights[1], held),
                            pair_at(weights[0], held + 2), pair_at(weights[1], held + 2)};
      for (int feature = 0; feature < values.width; feature += square) {
        const Ptr row = down_first(values).chunk_at(key_of(held), feature);
        multiply_square(left, load_matrices(b, row, 4, Transposed::Yes),
                        std::span(totals).subspan(feature / side));
      }
    }
    for (std::size_t run = 0; run < totals.size(); ++run) {
      for (int i = 0; i < 4; ++i)
        sums[i / 2][run].set(with_lane(sums[i / 2][run], b.integer(i % 2), totals[run][i]));
    }
  }

 private:
  using Sums = WarpProduct::Sums;
  /// Of one matrix of `load_matrices`, and of the square that four make.
  static constexpr int side = 8;
  static constexpr int square = 2 * side;

  // This thread's row of the first square, for the two orders in which its matrices can come.
  StagedMatrix down_first(const StagedMatrix& matrix) const {
    return matrix.from(b.thread() & (square - 1), (b.thread() & square) >> 1);
  }
  StagedMatrix across_first(const StagedMatrix& matrix) const {
    return matrix.from((b.thread() & (side - 1)) | ((b.thread() & square) >> 1), b.thread() & side);
  }

  void multiply_square(std::span<const Val> left, std::span<const Val> right,
                       std::span<Sums> sums) const {
    for (std::size_t i = 0; i < 2; ++i)
      sums[i] = instruction_.multiply_add(b, left, right.subspan(2 * i, 2), sums[i]);
  }

  /// Two weights, rounded into one word.
  Val pair_at(const std::vector<Val>& weights, int first) const {
    const std::string type = instruction_.left == DType::F16 ? "f16x2" : "bf16x2";
    return b.instruction("cvt.rn." + type + ".f32 $0, $1, $2;", {DType::U32},
                         {weights[first + 1].ref, weights[first].ref})[0];
  }

  const WarpProduct& instruction_;
};

// Shared memory serves a load of chunks in half the time if each thread asks for the same address
// as the one whose number differs in bit 0, or as the one that differs in bit 1. So bit 0 belongs
// to the row and bit 1 to the column, and both operands load at that rate.
class ByMultiplyAdds final : public AttentionProducts {
 public:
  ByMultiplyAdds(GpuBuilder& b, int slice_keys)
      : AttentionProducts(b, slice_keys, /*run_length=*/lanes, /*column_shift=*/1) {}

  Held<Val> multiply_keys(const StagedMatrix& queries, const StagedMatrix& keys) const override {
    const Held<Var> sums = zero_scores();
    constexpr int step = StagedMatrix::width_step;
    b.for_range(b.integer(0), b.integer(queries.width), step, [&](const Val& start) {
      const StagedMatrix own_queries = queries.from(row(), start);
      const StagedMatrix own_keys = keys.from(column() * 2, start);
      for (int position = 0; position < step; position += lanes) {
        const std::array left{load(own_queries.chunk_at(0, position), lanes),
                              load(own_queries.chunk_at(rows, position), lanes)};
        for (int i = 0; i < held_keys(); ++i) {
          const Val right = load(own_keys.chunk_at(key_of(i), position), lanes);
          for (const int q : {0, 1}) sums[q][i].set(add_products(left[q], right, sums[q][i]));
        }
      }
    });
    return values_of(sums);
  }

  // A thread takes the weights of each column of its row in turn, starting with its own.
  void add_values(const Held<Val>& weights, const StagedMatrix& values,
                  const Held<Var>& sums) const override {
    for (int turn = 0; turn < columns; ++turn) {
      const auto borrowed = [&](const Val& weight) {
        return turn == 0 ? weight : shuffle_xor(b, weight, turn << column_shift);
      };
      const Val lender = binary_of(ExprKind::Xor, column(), turn);
      const StagedMatrix own_values = values.from(lender * 2, column() * lanes);
      for (int i = 0; i < held_keys(); ++i) {
        const std::array left{borrowed(weights[0][i]), borrowed(weights[1][i])};
        for (int run = 0; run < std::ssize(sums[0]); ++run) {
          const Val right = load(own_values.chunk_at(key_of(i), feature_of(run)), lanes);
          for (const int q : {0, 1}) sums[q][run].set(fma(left[q], right, sums[q][run]));
        }
      }
    }
  }

 private:
  static constexpr int lanes = chunk_bytes / sizeof(float);
};

}  // namespace

std::unique_ptr<AttentionProducts> AttentionProducts::of(GpuBuilder& b, DType dtype,
                                                         int slice_keys) {
  const WarpProduct* instruction = WarpProduct::find(dtype, dtype, DType::F32);
  if (instruction == nullptr) return std::make_unique<ByMultiplyAdds>(b, slice_keys);
  return std::make_unique<OnTensorCores>(b, slice_keys, *instruction);
}

Val AttentionProducts::row() const {
  const int below_column = (1 << column_shift) - 1;
  return ((b.thread() >> 2) & (rows - 1 - below_column)) | (b.thread() & below_column);
}

Val AttentionProducts::column() const { return (b.thread() >> column_shift) & (columns - 1); }

Val AttentionProducts::across_row(Val x,
                                  const std::function<Val(const Val&, const Val&)>& combine) const {
  for (const int bit : {1, 2}) x = combine(x, shuffle_xor(b, x, bit << column_shift));
  return x;
}

AttentionProducts::Held<Var> AttentionProducts::zero_scores() const {
  Held<Var> scores;
  for (std::vector<Var>& of_query : scores) {
    for (int i = 0; i < held_keys(); ++i) of_query.emplace_back(b.number(0, DType::F32));
  }
  return scores;
}

Val add_products(const Val& a, const Val& b, Val sum) {
  for (int i = 0; i < std::max(a.lanes, b.lanes); ++i)
    sum = fma(lane(a, a.builder->integer(i)), lane(b, a.builder->integer(i)), sum);
  return sum;
}

}  // namespace tenon
