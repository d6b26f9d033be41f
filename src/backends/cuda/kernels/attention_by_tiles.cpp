#include "backends/cuda/kernels/attention_by_tiles.h"

#include <bit>
#include <cmath>

#include "backends/cuda/kernels/warp.h"

namespace tenon {
namespace {

using enum AttentionStep::Input;

constexpr int warp_queries = AttentionProducts::queries;
constexpr int most_queries = 4 * warp_queries;
/// The sums of so many features take 64 registers.
constexpr int most_width = 128;

int staged_width(const Size& extent) {
  constexpr int step = StagedMatrix::width_step;
  return static_cast<int>(ceil_div(extent.constant(), step)) * step;
}

bool converts_keys(const AttentionStep& a, DType dtype) {
  return a.node.input(Keys)->dtype() != dtype;
}

/// Longer slices rescale the sums less often. Shorter ones share multiply-adds among more warps,
/// and leave registers for keys that are being converted.
int slice_keys_for(const AttentionStep& a, DType dtype) {
  return dtype == DType::F32 || converts_keys(a, dtype) ? 16 : 32;
}

/// Eight threads write to shared memory at once. If they have several rows, those are as far apart
/// as a row has chunks, which puts them into different banks.
Val row_to_fetch(const Val& thread, int threads_in_row) {
  constexpr int at_once = 8;
  const Val row = quotient(thread, threads_in_row);
  if (threads_in_row >= at_once) return row;
  return (row & -at_once) + (thread & (at_once - threads_in_row)) +
         (quotient(thread, at_once) & (threads_in_row - 1));
}

}  // namespace

bool AttentionByTiles::suits(const AttentionStep& attention, DType dtype) {
  const auto fits = [&](const Size& extent) {
    return extent.is_constant() && extent != 0 && extent.constant() <= most_width &&
           extent.constant() * bytes_of(dtype) % chunk_bytes == 0;
  };
  return dtype != DType::F64 && fits(attention.depth) && fits(attention.features);
}

AttentionByTiles::AttentionByTiles(GpuBuilder& b, const AttentionStep& attention, DType dtype)
    : b_(b),
      a_(attention),
      dtype_(dtype),
      products_(AttentionProducts::of(b, dtype, slice_keys_for(attention, dtype))),
      key_width_(staged_width(a_.depth)),
      value_width_(staged_width(a_.features)) {
  // A thread waits for the keys that it has to convert, so fetching them early gains nothing.
  if (converts_keys(a_, dtype)) stages_ = 1;
  const auto is_enough = [&](int keys) { return known_at_most(a_.most_keys, keys); };
  while (stage_keys_ > products_->slice_keys && is_enough(stage_keys_ / 2)) stage_keys_ /= 2;
  if (shared_bytes() > max_shared_bytes || is_enough(stage_keys_)) stages_ = 1;
  if (shared_bytes() > max_shared_bytes) stage_keys_ /= 2;
}

Size AttentionByTiles::is_too_low(int queries) const {
  const Size per_head = ceil_div(a_.queries, queries);
  const Size spare = b_.gpu().multiprocessors - product(a_.batch) * per_head;
  return if_negative(max(spare, 1 - per_head), 1, 0);
}

Size AttentionByTiles::height() const {
  return warp_queries * (1 + is_too_low(warp_queries) + 2 * is_too_low(2 * warp_queries));
}

Size AttentionByTiles::splits() const {
  return floor_div(Size(b_.threads() / warp_size * warp_queries), height());
}

int64_t AttentionByTiles::elements_of_queries() const {
  return int64_t{most_queries} * StagedMatrix::pitch_for(key_width_, dtype_);
}

int64_t AttentionByTiles::elements_of_stage() const {
  return int64_t{stage_keys_} * (StagedMatrix::pitch_for(key_width_, dtype_) +
                                 StagedMatrix::pitch_for(value_width_, dtype_));
}

int64_t AttentionByTiles::shared_bytes() const {
  return (elements_of_queries() + stages_ * elements_of_stage()) * bytes_of(dtype_);
}

AttentionByTiles::Stage AttentionByTiles::stage_for(const Val& first_key) const {
  const Val number = quotient(first_key, stage_keys_) & (stages_ - 1);
  const StagedMatrix keys{shared() + (number * elements_of_stage() + elements_of_queries()),
                          key_width_};
  return {keys, {keys.chunk_at(stage_keys_, 0), value_width_}};
}

void AttentionByTiles::emit(const Val& tile) const {
  const Size per_head = ceil_div(a_.queries, height());
  const Val head_number = quotient(tile, per_head);
  const Val rows = b_.size(height());
  const Val first_query = (tile - head_number * b_.size(per_head)) * rows;
  const Scope top(b_);
  const Scope head = a_.at_head(top, head_number);

  b_.if_else(0 < head.scalar(a_.keys), [&] {
    const Val end = min(first_query + rows, b_.size(a_.queries));
    fetch(head, Queries, {shared(), key_width_}, first_query, end, most_queries);
    if (stages_ == 2) fetch_stage(head, b_.integer(0));
  });
  const Warp warp = start_warp(head, first_query);
  add_all_keys(head, warp);

  const int warps = b_.threads() / warp_size;
  // With this between the rows, the stores of a warp fall into different banks.
  const int padding = products_->feature_of(1);
  const PartialResults partials(b_, a_, warps * warp_queries, value_width_, padding);
  // Any further warps have had no slice.
  const int most_splits = std::min(warps, stage_keys_ / products_->slice_keys);
  b_.with_arguments_reloaded([&] {
    store_warp(warp, partials);
    partials.finish(head, {first_query, b_.size(height()), b_.integer(0),
                           b_.size(min(splits(), most_splits)), most_splits});
  });
}

// Fills `rows` rows with the operand's rows from `first` to `end`, and the rest with zeros.
void AttentionByTiles::fetch(const Scope& head, AttentionStep::Input input, const StagedMatrix& to,
                             const Val& first, const Val& end, int rows) const {
  const Size& outer = input == Queries ? a_.query : a_.key;
  const Size& inner = input == Values ? a_.feature : a_.along_depth;
  const Expr element = a_.element(input);
  const int lanes = chunk_bytes / static_cast<int>(bytes_of(dtype_));
  const auto threads_in_row = static_cast<int>(std::bit_ceil<unsigned>(to.width / lanes));
  const int rows_at_once = b_.threads() / threads_in_row;
  const Val row = row_to_fetch(b_.thread(), threads_in_row);
  const Val column = (b_.thread() & (threads_in_row - 1)) * lanes;
  const StagedMatrix own = to.from(row, column);
  const Val rows_left = select(column < b_.size(extent_of(inner)), end - first - row, row.like(0));

  b_.if_else((column < to.width) & (row < rows), [&] {
    const Scope chunks = head.with_aligned_lanes(inner, column, lanes);
    const bool is_plain_copy = element->kind == ExprKind::Load && element.dtype() == dtype_ &&
                               chunks.is_aligned_run(element, chunk_bytes);
    for (int further = 0; further < rows; further += rows_at_once) {
      const Val is_inside = further < rows_left;
      if (is_plain_copy) {
        Scope chunk = chunks.with(outer, first + row);
        chunk.shift(outer, further);
        copy_async(b_, own.chunk_at(further, 0), chunk.address(element), is_inside);
        continue;
      }
      const Scope safe_row = head.with(outer, select(is_inside, first + row + further, first));
      Scope chunk =
          safe_row.with_aligned_lanes(inner, select(is_inside, column, column.like(0)), lanes);
      store(own.chunk_at(further, 0),
            select(is_inside, splat(chunk(element), lanes), b_.number(0, dtype_)));
    }
  });
}

void AttentionByTiles::fetch_stage(const Scope& head, const Val& first_key) const {
  const Stage stage = stage_for(first_key);
  fetch(head, Keys, stage.keys, first_key, head.scalar(a_.keys), stage_keys_);
  fetch(head, Values, stage.values, first_key, head.scalar(a_.keys), stage_keys_);
  commit_copies(b_);
}

// Past the last query, its masks repeat. Those results are dropped.
AttentionByTiles::Warp AttentionByTiles::start_warp(const Scope& head,
                                                    const Val& first_query) const {
  const Val place = quotient(b_.thread(), warp_size) * warp_queries;
  const Val first_row = place & b_.size(height() - 1);
  Warp warp{.split = quotient(place * b_.size(splits()), b_.threads() / warp_size * warp_queries),
            .queries = StagedMatrix{shared(), key_width_}.from(first_row, b_.integer(0))};
  const Val last_query = min(first_query + first_row + (warp_queries - 1), b_.size(a_.queries - 1));
  warp.visible_keys = head.with(a_.query, last_query).scalar(a_.visible_keys());
  const Val zeros = splat(b_.number(0, a_.dtype), products_->run_length);
  for (int q = 0; q < std::ssize(warp.sums); ++q) {
    const Val query = first_query + first_row + products_->row() + q * AttentionProducts::rows;
    warp.own.push_back(
        {head.with(a_.query, min(query, b_.size(a_.queries - 1))), RunningSoftmax(b_, a_.dtype)});
    for (int run = 0; products_->feature_of(run) < value_width_; ++run)
      warp.sums[q].emplace_back(zeros);
  }
  return warp;
}

// It ends with shared memory free. Counting in 32 bits and reloading arguments save registers.
void AttentionByTiles::add_all_keys(const Scope& head, const Warp& warp) const {
  const Val keys = convert(head.scalar(a_.keys), DType::U32);
  const auto fetch_from = [&](const Val& first_key) {
    b_.with_arguments_reloaded([&] { fetch_stage(head, convert(first_key, DType::I64)); });
  };
  b_.for_range(keys.like(0), keys, stage_keys_, [&](const Val& first_key) {
    if (stages_ == 1) fetch_from(first_key);
    wait_for_copies(b_, 0);
    b_.barrier();
    const Val next = first_key + stage_keys_;
    if (stages_ == 2) b_.if_else(next < keys, [&] { fetch_from(next); });
    add_stage(warp, first_key, min(keys - first_key, stage_keys_));
    if (stages_ == 1) b_.barrier();
  });
  if (stages_ == 2) b_.barrier();
}

void AttentionByTiles::add_stage(const Warp& warp, const Val& first_key, const Val& count) const {
  const Stage stage = stage_for(convert(first_key, DType::I64));
  const Var slice(convert(warp.split * products_->slice_keys, DType::U32));
  b_.while_loop([&] { return slice < count; },
                [&] {
                  const auto part_of = [&](const StagedMatrix& whole) {
                    return whole.from(convert(slice, DType::I64), b_.integer(0));
                  };
                  const Held<Val> weights = weigh_if_seen(
                      warp, convert(first_key + slice, DType::I64), part_of(stage.keys));
                  products_->add_values(weights, part_of(stage.values), warp.sums);
                  slice.set(slice + convert(b_.size(splits()) * products_->slice_keys, DType::U32));
                });
}

// For each held score, the element of each mask. Keys past the last are skipped and not clamped, so
// that the addresses differ by constants.
AttentionByTiles::Held<std::vector<Var>> AttentionByTiles::load_masks(const Warp& warp,
                                                                      const Val& first_key) const {
  const Val own_key = first_key + products_->column() * 2;
  const Val keys_left = convert(warp.own[0].scope.scalar(a_.keys) - own_key, DType::I32);
  const bool are_slices_whole = floor_mod(a_.keys, products_->slice_keys) == 0;
  Held<std::vector<Var>> masks;
  for (int i = 0; i < products_->held_keys(); ++i) {
    for (auto& of_query : masks) {
      of_query.emplace_back();
      for (const Value* mask : a_.masks()) of_query[i].emplace_back(b_.number(0, mask->dtype()));
    }
    const int further = AttentionProducts::key_of(i);
    b_.if_else(are_slices_whole ? b_.integer(1, DType::Bool) : further < keys_left, [&] {
      for (std::size_t q = 0; q < masks.size(); ++q) {
        Scope key = warp.own[q].scope.with(a_.key, own_key);
        key.shift(a_.key, further);
        const std::vector<Val> loaded = a_.load_masks(key);
        for (std::size_t m = 0; m < loaded.size(); ++m) masks[q][i][m].set(loaded[m]);
      }
    });
  }
  return masks;
}

// Also brings the sums so far into line with the new weights. The masks are asked for first, and
// arrive while the product is computed.
AttentionByTiles::Held<Val> AttentionByTiles::weigh(const Warp& warp, const Val& first_key,
                                                    const StagedMatrix& keys) const {
  const Held<std::vector<Var>> masks = load_masks(warp, first_key);
  Held<Val> held = products_->multiply_keys(warp.queries, keys);
  for (std::size_t q = 0; q < held.size(); ++q) {
    const auto& [scope, softmax] = warp.own[q];
    const Val visible = convert(scope.scalar(a_.visible_keys()) - first_key, DType::I32) -
                        convert(products_->column() * 2, DType::I32);
    Val largest = softmax.largest;
    for (int i = 0; i < products_->held_keys(); ++i) {
      const Val score =
          a_.score(held[q][i], std::vector<Val>(masks[q][i].begin(), masks[q][i].end()));
      held[q][i] = select(AttentionProducts::key_of(i) < visible, score, score.like(-INFINITY));
      largest = larger_score(largest, held[q][i]);
    }
    const Val factor = softmax.raise_to(products_->across_row(largest, larger_score));
    for (const Var& sum : warp.sums[q]) sum.set(sum * factor);
    for (Val& score : held[q]) score = softmax.weigh(score);
  }
  return held;
}

// The values of keys that `causal` hides are still weighed with 0, since they may be NaN.
AttentionByTiles::Held<Val> AttentionByTiles::weigh_if_seen(const Warp& warp, const Val& first_key,
                                                            const StagedMatrix& keys) const {
  if (!a_.is_causal()) return weigh(warp, first_key, keys);
  const Held<Var> weights = products_->zero_scores();
  b_.if_else(first_key < warp.visible_keys, [&] {
    const Held<Val> seen = weigh(warp, first_key, keys);
    for (std::size_t q = 0; q < seen.size(); ++q) {
      for (std::size_t i = 0; i < seen[q].size(); ++i) weights[q][i].set(seen[q][i]);
    }
  });
  return AttentionProducts::values_of(weights);
}

void AttentionByTiles::store_warp(const Warp& warp, const PartialResults& partials) const {
  const Val first_row = quotient(b_.thread(), warp_size) * warp_queries + products_->row();
  const Val first_feature = products_->column() * products_->run_length;
  for (int q = 0; q < std::ssize(warp.own); ++q) {
    const Val number = first_row + q * AttentionProducts::rows;
    const RunningSoftmax& softmax = warp.own[q].softmax;
    const Val total =
        products_->across_row(softmax.total, [](const Val& x, const Val& y) { return x + y; });
    b_.if_else(equal(products_->column(), 0),
               [&] { partials.store_weights(number, softmax.largest, total); });
    for (int run = 0; run < std::ssize(warp.sums[q]); ++run)
      partials.store_sums(number, first_feature + products_->feature_of(run), warp.sums[q][run]);
  }
}

}  // namespace tenon
