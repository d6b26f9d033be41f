// Running sums, products and log-sum-exps. One scan serves them all. It takes the kind of total as
// a class that is made from a first value, and has `add` and `value`.
#include <algorithm>
#include <cmath>
#include <functional>

#include "runtime/host/kernels.h"

namespace tenon::host {
namespace {

/// A total that is rounded to `T` after every term.
template <class T, class Combine>
struct Fold {
  T total = 0;

  void add(T term) { total = Combine()(total, term); }
  T value() const { return total; }
};

/// Keeps what each addition rounds away (Knuth's two-sum), so its error does not grow with the
/// number of terms.
struct CompensatedSum {
  double total = 0;
  double lost = 0;

  void add(double term) {
    const double next = total + term;
    const double taken = next - total;
    lost += (total - (next - taken)) + (term - taken);
    total = next;
  }
  /// An infinite total makes `lost` NaN, and adding a zero would drop the sign of -0.
  double value() const { return std::abs(lost) > 0 ? total + lost : total; }
};

/// How far log(exp(a) + exp(b)) lies above the larger of the two.
template <class T>
T log_add_excess(T a, T b) {
  // Equal infinities have no difference.
  return std::log1p(std::exp(a == b ? 0 : -std::abs(a - b)));
}

struct LogAdd {
  template <class T>
  T operator()(T a, T b) const {
    return std::max(a, b) + log_add_excess(a, b);
  }
};

/// The largest term so far, plus the excess that each later one brought.
class LogSumExp {
 public:
  explicit LogSumExp(double first = 0) : sum_{first} {}

  void add(double term) {
    const double before = value();
    if (term > before) sum_ = {term};
    sum_.add(log_add_excess(before, term));
  }
  double value() const { return sum_.value(); }

 private:
  CompensatedSum sum_;
};

/// Neighbouring columns are scanned together, so that memory is read in runs of this many.
constexpr int64_t columns_at_once = 1024;
/// Each addition waits for the last.
constexpr int64_t cost_of_a_term = 16;

template <class T, class Total>
void scan(const HostCall& call, T identity) {
  const int64_t length = call.result.shape[1];
  const int64_t inner = call.result.shape[2];
  const bool exclusive = integer(call, "exclusive") != 0;
  const bool reverse = integer(call, "reverse") != 0;
  const int64_t step = reverse ? -inner : inner;
  const int64_t lag = exclusive ? step : 0;
  const auto x = elements<const T>(call.inputs[0]);
  const auto y = elements<T>(call.result);

  const auto scan_columns = [&](int64_t at, std::span<Total> totals) {
    for (int64_t i = 0; i < std::ssize(totals); ++i) {
      y[at + i] = exclusive ? identity : x[at + i];
      totals[i] = Total{y[at + i]};
    }
    for (int64_t position = 1; position < length; ++position) {
      at += step;
      for (int64_t i = 0; i < std::ssize(totals); ++i) {
        totals[i].add(x[at + i - lag]);
        y[at + i] = static_cast<T>(totals[i].value());
      }
    }
  };
  // The total of a lone column stays in registers.
  const auto scan_column = [&](int64_t at) {
    y[at] = exclusive ? identity : x[at];
    Total total{y[at]};
    for (int64_t position = 1; position < length; ++position) {
      at += step;
      total.add(x[at - lag]);
      y[at] = static_cast<T>(total.value());
    }
  };
  const int64_t cost = length * inner * cost_of_a_term;
  call.share(call.result.shape[0], cost, [&](int64_t begin, int64_t end) {
    std::vector<Total> scratch(std::min(inner, columns_at_once));
    for (int64_t outer = begin; outer < end; ++outer) {
      const int64_t first = (outer * length + (reverse ? length - 1 : 0)) * inner;
      if (inner == 1) {
        scan_column(first);
        continue;
      }
      for (int64_t column = 0; column < inner; column += columns_at_once) {
        const int64_t count = std::min(columns_at_once, inner - column);
        scan_columns(first + column, std::span(scratch).first(count));
      }
    }
  });
}

/// Totals in the type of the elements.
template <class T>
struct Rounded {
  using Sum = Fold<T, std::plus<>>;
  using Product = Fold<T, std::multiplies<>>;
  using LogSum = Fold<T, LogAdd>;
};

/// Totals with more digits than the elements have.
template <class T>
struct Precise {
  using Sum = std::conditional_t<std::is_same_v<T, float>, Rounded<double>::Sum, CompensatedSum>;
  using Product = Rounded<double>::Product;
  using LogSum = LogSumExp;
};

template <class T, template <class> class Totals>
void scan_as(const HostCall& call) {
  const std::string_view combine = call.attribute("combine").text;
  if (combine == "sum") return scan<T, typename Totals<T>::Sum>(call, 0);
  if (combine == "product") return scan<T, typename Totals<T>::Product>(call, 1);
  if constexpr (std::is_floating_point_v<T>) scan<T, typename Totals<T>::LogSum>(call, -INFINITY);
}

template <template <class> class FloatTotals>
void scan_with(const HostCall& call) {
  switch (call.result.dtype) {
    case DType::F32: return scan_as<float, FloatTotals>(call);
    case DType::F64: return scan_as<double, FloatTotals>(call);
    default: return scan_as<std::uint64_t, Rounded>(call);  // unsigned, so that it may wrap
  }
}

}  // namespace

void running_totals(const HostCall& call) { scan_with<Precise>(call); }

void cumulate(const HostCall& call) { scan_with<Rounded>(call); }

}  // namespace tenon::host
