#include "backends/cpu/rules/filter_terms.h"

#include <cmath>
#include <numbers>

#include "backends/cpu/rules/filters.h"
#include "ops/formulas.h"

namespace tenon {
namespace {

constexpr int64_t taps = 0;
constexpr int64_t channels = 1;
constexpr int64_t filters = 2;

Term is_positive(const Term& x) { return less(x.scalar(0), x); }
Term largest(const Term& x, const Ints& axes) { return reduce("ReduceMax", x, axes); }
Term count(const Term& flags, const Ints& axes) { return total(cast(flags, DType::F32), axes); }
/// With 1 for 0, since what it divides is 0 too.
Term as_divisor(const Term& mean) { return where(is_zero(mean), mean.scalar(1), mean); }

Term counts(const Term& sizes, const Term& means) {
  const Term exponent = call("Floor", call("Log", cast(means, DType::F64)) / std::numbers::ln2);
  const Term bits = max(Filters::counting_bits - exponent, exponent.scalar(0));
  const Term units = sizes * cast(call("Pow", {bits.scalar(2), bits}), DType::F32);
  return is_zero(total(units - call("Floor", units), {taps, channels}));
}

/// `shares` are the sizes over what is usual for their filter and channel.
Term has_weak_tap(const Term& shares, const Term& is_used, const Filters::Weakness& weakness) {
  const Term limits = masked(is_used, shares.scalar(weakness.size));
  return less(count(is_used, {channels}) * weakness.share,
              largest(count(less(shares, limits), {channels}), {taps}));
}

}  // namespace

FilterTerms FilterTerms::of(const Term& weights) {
  const Term sizes = magnitude(weights);
  const Term filter_means = reduce("ReduceMean", sizes, {taps, channels});
  const Term relative = sizes / as_divisor(filter_means);
  const Term channel_means = reduce("ReduceMean", relative, {taps, filters});
  const Term shares = relative / as_divisor(channel_means);

  Term are_odd =
      counts(sizes, filter_means) | less(total(shares, {taps, channels}) * Filters::dominant_share,
                                         largest(shares, {taps, channels}));
  for (const Filters::Weakness& weakness : Filters::weaknesses)
    are_odd = are_odd | has_weak_tap(shares, is_positive(channel_means), weakness);
  const Term is_finite = less(total(filter_means, {filters}), sizes.scalar(INFINITY));
  return {(are_odd & is_positive(filter_means)) | !is_finite,
          flat(channel_means / as_divisor(largest(channel_means, {channels})))};
}

}  // namespace tenon
