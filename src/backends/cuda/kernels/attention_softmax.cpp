#include "backends/cuda/kernels/attention_softmax.h"

#include <cfloat>
#include <cmath>
#include <numbers>

#include "codegen/math.h"

namespace tenon {
namespace {

/// exp(score - largest). The difference comes first, since both may be as large as a mask.
Val relative_weight(const Val& score, const Val& largest) {
  if (score.dtype != DType::F32) return emit_function(MathFunction::Exp, score - largest);
  const Val exponent = (score - largest) * std::numbers::log2e;
  return {score.builder, score.builder->intrinsic("llvm.nvvm.ex2.approx.ftz.f", {}, {exponent.ref}),
          DType::F32};
}

/// One thread alone, for the query and the features that a scope binds. It is slow, and only for
/// results that came out as NaN or infinite.
class CarefulAttention {
 public:
  CarefulAttention(GpuBuilder& b, const AttentionStep& attention, const Scope& place)
      : b_(b), a_(attention), place_(place), zero_(b.number(0, attention.dtype)) {}

  /// For a query whose softmax is not defined.
  Val without_weights() const {
    const Var result(splat(zero_.like(NAN), place_.lanes()));
    b_.if_else(has_zero_weights(), [&] {
      result.set(zero_);
      for_each_key([&](Scope& key) { result.set(fma(zero_, values(key), result)); });
    });
    return result;
  }

  /// Keeps the mean of the values so far, which cannot overflow as their sum can.
  Val running_mean() const {
    const RunningSoftmax softmax(b_, a_.dtype);
    const Var mean(splat(zero_, place_.lanes()));
    for_each_key([&](Scope& key) {
      const Val score = score_of(key, product(key));
      softmax.raise_to(score);
      const Val earlier = softmax.total;
      const Val weight = softmax.weigh(score);
      const Val share = 1 / max(softmax.total, 1);
      mean.set(fma(weight * share, values(key), mean * (earlier * share)));
    });
    return mean;
  }

 private:
  /// The driver would otherwise spend a third of its time on unrolling these loops.
  void for_each(const Scope& outer, const Size& axis,
                const std::function<void(Scope&)>& body) const {
    b_.for_range(outer.scalar(axis == a_.key ? a_.keys : extent_of(axis)),
                 [&](const Val& position) {
                   b_.instruction(R"(.pragma "nounroll";)");
                   Scope scope = outer.with(axis, position);
                   body(scope);
                 });
  }
  void for_each_key(const std::function<void(Scope&)>& body) const {
    for_each(place_, a_.key, body);
  }

  Val values(Scope& key) const { return key(a_.element(AttentionStep::Values)); }

  Val product(const Scope& key) const {
    const Var sum(zero_);
    for_each(key, a_.along_depth, [&](Scope& scope) {
      const Val of_query = scope(a_.element(AttentionStep::Queries));
      sum.set(fma(of_query, scope(a_.element(AttentionStep::Keys)), sum));
    });
    return sum;
  }

  Val score_of(Scope& key, const Val& product) const {
    const Val score = a_.score(product, a_.load_masks(key));
    if (!a_.is_causal()) return score;
    return select(0 < key.scalar(a_.visible_keys() - a_.key), score, score.like(-INFINITY));
  }

  Val has_zero_weights() const {
    if (a_.zeros_nan_rows()) return b_.integer(1, DType::Bool);
    if (!a_.zeros_masked_rows()) return equal(place_.scalar(a_.keys), 0);
    const Var sees_no_key(b_.integer(1, DType::Bool));
    for_each_key(
        [&](Scope& key) { sees_no_key.set(sees_no_key & equal(score_of(key, zero_), -INFINITY)); });
    return sees_no_key;
  }

  GpuBuilder& b_;
  const AttentionStep& a_;
  const Scope& place_;
  Val zero_;
};

}  // namespace

Val larger_score(const Val& a, const Val& b) {
  KernelBuilder& builder = *a.builder;
  return {&builder, builder.intrinsic("llvm.maxnum", {builder.type(a.dtype, 1)}, {a.ref, b.ref}),
          a.dtype};
}

// Starting from a finite number gives a hidden key the weight 0, where -inf would give it NaN.
RunningSoftmax::RunningSoftmax(GpuBuilder& b, DType dtype)
    : largest(b.number(dtype == DType::F64 ? -DBL_MAX : -FLT_MAX, dtype)),
      total(b.number(0, dtype)) {}

Val RunningSoftmax::raise_to(const Val& score) const {
  const Val before = largest;
  largest.set(larger_score(before, score));
  const Val factor = relative_weight(before, largest);
  total.set(total * factor);
  return factor;
}

Val RunningSoftmax::weigh(const Val& score, const std::optional<Val>& times) const {
  const Val weight = relative_weight(score, largest);
  total.set(times ? fma(weight, *times, total) : total + weight);
  return weight;
}

PartialResults::PartialResults(GpuBuilder& b, const AttentionStep& attention, int count, int width,
                               int padding)
    : b_(b),
      a_(attention),
      count_(count),
      width_(width),
      pitch_(width + padding),
      start_(b.shared(int64_t{count} * (pitch_ + 2) * bytes_of(a_.dtype), a_.dtype)) {}

Ptr PartialResults::sums_at(const Val& number, const Val& feature, int lanes) const {
  return (start_ + (number * pitch_ + feature)).aligned(lanes * bytes_of(a_.dtype));
}

Ptr PartialResults::weights_at(const Val& number) const {
  return (start_ + (number * 2 + count_ * pitch_)).aligned(2 * bytes_of(a_.dtype));
}

void PartialResults::store_weights(const Val& number, const Val& largest, const Val& total) const {
  store(weights_at(number), with_lane(splat(largest, 2), b_.integer(1), total));
}

void PartialResults::store_sums(const Val& number, const Val& feature, const Val& sums) const {
  store(sums_at(number, feature, sums.lanes), sums);
}

Val PartialResults::merged(const Scope& place, const Tile& tile, const Val& row,
                           const Val& feature) const {
  struct Split {
    Val number;
    Val largest;
    Val total;
  };
  std::vector<Split> splits;
  for (int split = 0; split < tile.most_splits; ++split) {
    // One that does not exist repeats the last, with no weight.
    const Val number = min(tile.splits - 1, split) * tile.rows + row;
    const Val weights = load(weights_at(number), 2);
    splits.push_back(
        {number, select(split < tile.splits, lane(weights, b_.integer(0)), weights.like(-INFINITY)),
         lane(weights, b_.integer(1))});
  }
  Val largest = splits[0].largest;
  for (const Split& split : splits) largest = larger_score(largest, split.largest);
  const RunningSoftmax softmax(b_, a_.dtype);
  softmax.largest.set(largest);
  Val sums = largest.like(0);
  for (const Split& split : splits) {
    const Val weight = softmax.weigh(split.largest, split.total);
    sums = fma(weight, load(sums_at(split.number, feature, place.lanes()), place.lanes()), sums);
  }

  const Var result(sums * (1 / softmax.total));
  b_.if_rarely(is_nan(fold_lanes(ExprKind::Add, result * 0)), [&] {
    const CarefulAttention careful(b_, a_, place);
    b_.if_else(
        0 < softmax.total, [&] { result.set(careful.running_mean()); },
        [&] { result.set(careful.without_weights()); });
  });
  return result;
}

void PartialResults::finish(const Scope& head, const Tile& tile) const {
  const int lanes = lanes_dividing(a_.features, a_.dtype);
  const Val vectors = b_.integer(width_ / lanes);
  const Val rows = min(tile.rows, b_.size(a_.queries) - tile.first_query);
  b_.barrier();
  b_.for_range(b_.thread(), rows * vectors, b_.threads(), [&](const Val& item) {
    const Val row =
        convert(quotient(convert(item, DType::U32), convert(vectors, DType::U32)), DType::I64);
    const Val feature = (item - row * vectors) * lanes;
    b_.if_else(tile.first_feature + feature < b_.size(a_.features), [&] {
      const Scope query = head.with(a_.query, tile.first_query + row);
      Scope place = query.with_aligned_lanes(a_.feature, tile.first_feature + feature, lanes);
      place.set_accumulators({merged(place, tile, row, feature)});
      place.store(a_.result.target, place(a_.result.value));
    });
  });
  b_.barrier();
}

int lanes_dividing(const Size& extent, DType dtype) {
  int lanes = chunk_bytes / static_cast<int>(bytes_of(dtype));
  while (floor_mod(extent, lanes) != 0) lanes /= 2;
  return lanes;
}

}  // namespace tenon
