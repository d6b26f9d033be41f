// Attention over a paged cache. A tile is one row's queries for one head of the keys, or, where the
// rows are few, one span of that. A run of rows from one sequence takes a page at a time, which
// then stays in L1 for all of its queries.
//
// A query's arithmetic depends only on its own position: each sum goes in the order of the features
// or the slots, an online softmax joins whole pages and then whole spans, and a hidden key adds an
// exact zero. So a row has the same bits in a prompt, in a chunk of one, and beside any other
// sequences.
#include <cfloat>
#include <cmath>
#include <numeric>

#include "backends/cpu/kernels/attention/spans.h"
#include "backends/cpu/kernels/families.h"
#include "backends/cpu/kernels/register_tile.h"
#include "codegen/attention_step.h"
#include "codegen/math.h"
#include "ops/paged_attention.h"
#include "support/row_place.h"
#include "support/tensor_data.h"

namespace tenon {
namespace {

using enum DType;
using enum PagedOperand::Number;

/// Of the queries and sums of a run, which share L2 with the pages that pass through.
constexpr int64_t bytes_for_a_run = 96 << 10;

class PagedKernel {
 public:
  PagedKernel(Step& step, const CpuTarget& cpu)
      : step_(step),
        b_(step.builder),
        node_(*step.anchor()),
        heads_(node_.input(Keys)->shape()[1].constant()),
        features_(node_.input(Keys)->shape()[2].constant()),
        slots_(node_.input(Keys)->shape()[3].constant()),
        group_(node_.input(Queries)->shape()[1].constant() / heads_),
        tile_(cpu.tile(F32, int64_t{cpu.lanes()} * (cpu.vector_registers / 8))),
        lanes_(tile_.lanes),
        stride_(round_up(features_, lanes_)),
        run_rows_(
            round_up(ceil_div(bytes_for_a_run, 2 * group_ * stride_ * bytes_of(F32)), tile_.rows)),
        queries_(step.scratch(F32, run_rows_ * group_ * stride_)),
        sums_(step.scratch(F32, run_rows_ * group_ * stride_)),
        totals_(step.scratch(F32, run_rows_ * group_ * lanes_)),
        shifts_(step.scratch(F32, run_rows_ * group_)),
        weights_(step.scratch(F32, tile_.rows * slots_)),
        factors_(step.scratch(F32, tile_.rows)) {}

  void emit() {
    const Size& rows = node_.input(Queries)->shape()[0];
    const Size& parts = node_.output()->shape()[1];
    step_.call.tiles = heads_ * rows * parts;
    if (step_.call.tiles == 0) return;
    const Var next(b_.begin());
    b_.while_loop([&] { return next < b_.end(); },
                  [&] {
                    const Val whole = quotient(next, parts);
                    const Val head = quotient(whole, rows);
                    const Val first = whole - head * b_.size(rows);
                    const Val most = min(min(b_.end() - next, b_.size(rows) - first), run_rows_);
                    const Val is_split = b_.integer(1) < b_.size(parts);
                    const Run run = run_from(head, first, select(is_split, b_.integer(1), most));
                    emit_run(run, next - whole * b_.size(parts), is_split);
                    next.set(next + run.rows);
                  });
  }

 private:
  /// Rows of one sequence. Its queries are numbered by row, and then by the head in the group.
  struct Run {
    Val head;
    Val first_row;
    Val rows;
    Val position;  ///< of the first row
    Ptr line;      ///< of the table
  };

  /// One head of one page.
  struct Page {
    Val start;   ///< the position of its first slot
    Val number;  ///< among the heads of all pages
    Val next;    ///< the same of the page to prefetch
  };

  Ptr operand(PagedOperand::Number number) const { return step_.pointer(node_.input(number)); }
  Ptr matrix(PagedOperand::Number pool, const Val& number) const {
    return operand(pool) + number * (features_ * slots_);
  }
  bool has_scales() const { return node_.inputs().size() > KeyScales; }
  Val place(const Val& row, RowPlace::Column column) const {
    return load(operand(Places) + (row * int64_t{RowPlace::Columns} + int64_t{column}));
  }
  Val position_of(const Run& run, const Val& query) const {
    return run.position + quotient(query, b_.integer(group_));
  }
  Val first_seen(const Val& position) const {
    const int64_t window = node_.attributes.integer("window");
    return window == 0 ? b_.integer(0) : max(position - (window - 1), 0);
  }

  Run run_from(const Val& head, const Val& first, const Val& most) const {
    const Val sequence = place(first, RowPlace::Sequence);
    const Var rows(b_.integer(1));
    b_.while_loop(
        [&] {
          return (rows < most) &
                 equal(place(first + min(rows, most - 1), RowPlace::Sequence), sequence);
        },
        [&] { rows.set(rows + 1); });
    return {head, first, rows, place(first, RowPlace::Position),
            operand(Table) + sequence * b_.size(node_.input(Table)->shape()[1])};
  }

  /// The row of a query, and its head among those of the queries.
  std::pair<Val, Val> row_and_head(const Run& run, const Val& query) const {
    const Val row = quotient(query, b_.integer(group_));
    return {run.first_row + row, run.head * group_ + (query - row * group_)};
  }

  SpanSums results_of(const Run& run, const Val& part, const Val& query) const {
    const auto [row, head] = row_and_head(run, query);
    Index axes;
    for (const Size& extent : node_.output(PagedPart::Totals)->shape())
      axes.push_back(new_axis(step_, extent));
    const Scope top(b_);
    const Scope of_row = top.with(axes[0], row);
    const Scope of_part = of_row.with(axes[1], part);
    Scope scope = of_part.with(axes[2], head);
    return {scope.address(step_.result_at(PagedPart::Sums, concatenated(axes, {0}))),
            scope.address(step_.result_at(PagedPart::Totals, axes)),
            scope.address(step_.result_at(PagedPart::Shifts, axes)), features_};
  }

  void emit_run(const Run& run, const Val& part, const Val& is_split) const {
    const Val queries = run.rows * group_;
    b_.for_range(queries, [&](const Val& query) {
      scale_query(run, query);
      results_of(run, part, query).clear();
    });
    const Val last = quotient(run.position + run.rows - 1, b_.integer(slots_));
    const Val first = quotient(first_seen(run.position), b_.integer(slots_));
    const Val begin = (quotient(first, b_.integer(pages_in_a_span)) + part) * pages_in_a_span;
    const Val end = select(is_split, min(begin, last), last) + 1;
    b_.for_range(begin, end, pages_in_a_span, [&](const Val& span) {
      b_.for_range(queries, [&](const Val& query) { start_span(query); });
      b_.for_range(max(span, first), min(span + pages_in_a_span, last + 1), 1,
                   [&](const Val& column) { emit_page(run, column, first, last); });
      b_.for_range(queries, [&](const Val& query) {
        const Val total = fold_lanes(ExprKind::Add, load(totals_ + query * lanes_, lanes_));
        results_of(run, part, query).join(sums_ + query * stride_, total, load(shifts_ + query));
      });
    });
  }

  /// The run sees the columns of its line from `first` to `last`.
  void emit_page(const Run& run, const Val& column, const Val& first, const Val& last) const {
    const auto number_of = [&](const Val& any) { return load(run.line + any) * heads_ + run.head; };
    // After the last page comes the next head's first.
    const Val next = select(column < last, number_of(min(column + 1, last)), number_of(first) + 1);
    const Page page{column * slots_, number_of(column), next};
    const Val queries = run.rows * group_;
    b_.for_range(b_.integer(0), queries, tile_.rows, [&](const Val& query) {
      emit_queries(run, page, query, min(queries - query, tile_.rows));
    });
  }

  void scale_query(const Run& run, const Val& query) const {
    const Shape& strides = step_.layout(node_.input(Queries)).strides;
    const auto [row, head] = row_and_head(run, query);
    const Ptr given = operand(Queries) + (row * b_.size(strides[0]) + head * b_.size(strides[1]));
    for (int64_t feature = 0; feature < features_; feature += lanes_) {
      store(queries_ + (query * stride_ + feature),
            load(given + feature, lanes_, lanes_below(features_ - feature)) *
                node_.attributes.number("scale"));
    }
  }

  void start_span(const Val& query) const {
    const Val zero = splat(b_.number(0, F32), lanes_);
    for (int64_t feature = 0; feature < features_; feature += lanes_)
      store(sums_ + (query * stride_ + feature), zero);
    store(totals_ + query * lanes_, zero);
    store(shifts_ + query, b_.number(-FLT_MAX, F32));
  }

  Mask lanes_below(int64_t count) const {
    return count >= lanes_ ? Mask() : first_lanes(b_.integer(count), lanes_);
  }

  /// Adds one page to `count` queries, which fit the registers.
  void emit_queries(const Run& run, const Page& page, const Val& query, const Val& count) const {
    // Other slots may hold anything, and even a weight of zero would pass on a NaN.
    const Val begin = max(first_seen(position_of(run, query)) - page.start, 0);
    const Val end = min(position_of(run, query + count - 1) + 1 - page.start, slots_);
    const int unit = static_cast<int>(std::gcd(group_, tile_.rows));
    const auto with_height = [&](const std::function<void(int)>& emit) {
      dispatch_count(quotient(count, b_.integer(unit)), Size::symbol("any"), tile_.rows / unit,
                     [&](int units) { emit(units * unit); });
    };
    b_.if_else(begin < end, [&] {
      with_height([&](int height) { score(page, query, height); });
      b_.for_range(count,
                   [&](const Val& i) { weigh(page, query + i, i, position_of(run, query + i)); });
      with_height([&](int height) { add_values(page, query, height, begin, end); });
    });
  }

  /// Multiplies `height` rows by the rows from `begin` to `end` of a page's matrix, which has
  /// `columns`. `take` gets each register tile, with its first column.
  void multiply(const Ptr& left, int64_t left_stride, int height, PagedOperand::Number pool,
                const Page& page, const Val& begin, const Val& end, int64_t columns,
                const std::function<void(const RegisterTile&, const Val&)>& take) const {
    const Ptr right = matrix(pool, page.number);
    // Memory is fastest as one stream, so this fetches the very next matrix.
    const Ptr ahead = pool == Keys ? matrix(Values, page.number) : matrix(Keys, page.next);
    const auto emit_block = [&](const Val& column, int64_t width) {
      const RegisterTile sums(b_, {height, static_cast<int>(ceil_div(width, lanes_)), lanes_}, F32);
      for_range_unrolled(end - begin, 2, [&](const Val& step) {
        const Val k = begin + step;
        const Val at = k * columns + column;
        for (int64_t i = 0; i < width; i += buffer_alignment / bytes_of(right.dtype))
          prefetch(ahead + (at + i), CacheLevel::L2);
        sums.accumulate([&](int row) { return load(left + (k + row * left_stride)); },
                        [&](int64_t i) {
                          return load(right + (at + i * lanes_), lanes_,
                                      lanes_below(width - i * lanes_));
                        });
      });
      take(sums, column);
    };
    const int64_t whole = columns - columns % tile_.width();
    if (whole > 0) {
      b_.for_range(b_.integer(0), b_.integer(whole), tile_.width(),
                   [&](const Val& column) { emit_block(column, tile_.width()); });
    }
    if (whole < columns) emit_block(b_.integer(whole), columns - whole);
  }

  void score(const Page& page, const Val& query, int height) const {
    multiply(queries_ + query * stride_, stride_, height, Keys, page, b_.integer(0),
             b_.integer(features_), slots_, [&](const RegisterTile& scores, const Val& slot) {
               scores.store_to(weights_ + slot, b_.integer(slots_));
             });
  }

  /// Turns the scores in `row` of the tile into weights, and leaves the factor by which the sums of
  /// the earlier pages shrink.
  void weigh(const Page& page, const Val& query, const Val& row, const Val& position) const {
    const Ptr weights = weights_ + row * slots_;
    const Val begin = convert(min(max(first_seen(position) - page.start, 0), slots_), I32);
    const Val last = convert(max(min(position - page.start, slots_), -1), I32);
    const auto scales = [&](PagedOperand::Number pool, int64_t slot) {
      return load(operand(pool) + (page.number * slots_ + slot), lanes_);
    };
    const auto is_seen = [&](int64_t first) {
      const Val slot = b_.lane_numbers(lanes_, I32) + first;
      return (begin <= slot) & (slot <= last);
    };
    // The maximum may miss a NaN, since the NaN reaches the total either way.
    const auto larger = [](const Val& x, const Val& y) { return select(x < y, y, x); };
    const Val old_shift = splat(load(shifts_ + query), lanes_);
    Val largest = old_shift;
    std::vector<Val> scores;
    for (int64_t slot = 0; slot < slots_; slot += lanes_) {
      Val score = load(weights + slot, lanes_);
      if (has_scales()) score = score * scales(KeyScales, slot);
      score = select(is_seen(slot), capped(score), score.like(-INFINITY));
      largest = larger(largest, scores.emplace_back(score));
    }
    const Val shift = fold_lanes(largest, larger);
    const Val factor = exp_of_non_positive(old_shift - shift);
    Val total = factor.like(0);
    for (int64_t slot = 0; slot < slots_; slot += lanes_) {
      const Val weight = exp_of_non_positive(scores[slot / lanes_] - shift);
      total = total + weight;
      store(weights + slot, has_scales()
                                ? select(is_seen(slot), weight * scales(ValueScales, slot), weight)
                                : weight);
    }
    store(totals_ + query * lanes_, fma(load(totals_ + query * lanes_, lanes_), factor, total));
    store(shifts_ + query, shift);
    store(factors_ + row, lane(factor, b_.integer(0)));
  }

  Val capped(const Val& score) const {
    const double cap = node_.attributes.number("softcap");
    return cap == 0 ? score : emit_function(MathFunction::Tanh, score * (1 / cap)) * cap;
  }

  void add_values(const Page& page, const Val& query, int height, const Val& begin,
                  const Val& end) const {
    multiply(weights_, slots_, height, Values, page, begin, end, features_,
             [&](const RegisterTile& own, const Val& feature) {
               for (int row = 0; row < height; ++row) {
                 const Val factor = load(factors_ + row);
                 for (int i = 0; i < own.shape().vectors; ++i) {
                   const Ptr sum = sums_ + ((query + row) * stride_ + (feature + i * lanes_));
                   store(sum, fma(load(sum, lanes_), factor, own.at(row, i)));
                 }
               }
             });
  }

  Step& step_;
  KernelBuilder& b_;
  const Node& node_;
  int64_t heads_;  // of the keys
  int64_t features_;
  int64_t slots_;
  int64_t group_;
  TileShape tile_;
  int lanes_;
  int64_t stride_;  // between the features of two queries in scratch
  int64_t run_rows_;
  // In scratch, by query of the run. The last three are those of the span.
  Ptr queries_;  // scaled
  Ptr sums_;     // of the weighted values
  Ptr totals_;   // of the weights, in a vector
  Ptr shifts_;   // the largest score so far
  // By row of the register tile.
  Ptr weights_;  // at first, the scores
  Ptr factors_;
};

}  // namespace

void emit_paged_attention(Step& step, const CpuTarget& cpu) { PagedKernel(step, cpu).emit(); }

}  // namespace tenon
