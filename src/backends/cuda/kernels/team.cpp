#include "backends/cuda/kernels/team.h"

#include <bit>

#include "backends/cuda/kernels/warp.h"
#include "codegen/reductions.h"

namespace tenon {
namespace {

int log2_of(int power) { return std::countr_zero(static_cast<unsigned>(power)); }

/// How many of a thread's terms are written out side by side, so that their loads overlap.
int64_t terms_at_once(const Size& each, const Expr& term) {
  constexpr int64_t most = 10;
  constexpr int64_t most_nodes = 320;
  int64_t nodes = 0;
  for_each_node({&term, 1},
                [&](const Expr& part) { nodes += part->kind == ExprKind::Call ? 16 : 1; });
  const int64_t room = std::clamp<int64_t>(most_nodes / nodes, 1, most);
  if (!each.is_constant()) return std::min<int64_t>(room, 4);
  const Size rounds = max(ceil_div(each, room), 1);
  return max(ceil_div(each, rounds), 1).constant();
}

}  // namespace

RowTeam::RowTeam(GpuBuilder& b, int size, Neighbours neighbours)
    : b_(b), size_(size), stride_(neighbours == Neighbours::OneTeam ? 1 : b.threads() / size) {}

Val RowTeam::number() const {
  return stride_ == 1 ? b_.thread() >> log2_of(size_) : b_.thread() & (stride_ - 1);
}

Val RowTeam::member() const { return (b_.thread() >> log2_of(stride_)) & (size_ - 1); }

Val RowTeam::reduce(Scope& row, ExprKind combine, const Sweep& terms, const Expr& term) const {
  row.hoist(term);
  const Val share = own_share(row, combine, terms, term);
  return across_members(combine, terms.lanes() > 1 ? fold_lanes(combine, share) : share);
}

Val RowTeam::own_share(Scope& row, ExprKind combine, const Sweep& terms, const Expr& term) const {
  const int lanes = row.varies(term) ? row.lanes() : terms.lanes();
  const Val identity = splat(row(identity_of(combine, term.dtype())), lanes);
  const Size each = ceil_div(terms.count(), size_);
  const int64_t at_once = terms_at_once(each, term);
  const int64_t round = at_once * size_;
  const auto over_range = [&](const Val& begin, const Val& end) {
    const Var total(identity);
    b_.for_range(begin, end, round, [&](const Val& first) {
      for (int64_t i = 0; i < at_once; ++i) {
        const Val position = member() + (first + i * size_);
        Scope scope = terms.at(row, position);
        const Val next = fold_term(scope, combine, term, total);
        total.set(select(terms.is_inside(position), next, total));
      }
    });
    return total.get();
  };

  const Val count = b_.size(terms.count());
  if (combine != ExprKind::Add || !is_long_sum(term.dtype(), each, steps_in_a_part))
    return over_range(b_.integer(0), count);
  const int64_t part = steps_in_a_part / at_once * round;
  const Var total(identity);
  b_.for_range(b_.integer(0), count, part, [&](const Val& first) {
    const Val sum = over_range(first, min(first + part, count));
    total.set(total + sum);
  });
  return total;
}

Val RowTeam::across_members(ExprKind combine, Val x) const {
  const int end = stride_ * size_;
  for (int bit = stride_; bit < std::min(end, warp_size); bit *= 2)
    x = binary(combine, x, shuffle_xor(b_, x, bit));
  const int first_bit = std::max(stride_, warp_size);
  if (first_bit >= end) return x;

  // Members in other warps are reached through shared memory, which has a place for each thread.
  const Ptr places = b_.shared(int64_t{x.lanes} * b_.threads() * bytes_of(x.dtype), x.dtype);
  const auto place = [&](int i, const Val& thread) { return places + (thread + i * b_.threads()); };
  for (int i = 0; i < x.lanes; ++i) store(place(i, b_.thread()), lane(x, b_.integer(i)));
  b_.barrier();
  const Val leader = b_.thread() & ~(end - first_bit);
  for (int i = 0; i < x.lanes; ++i) {
    Val total = load(place(i, leader));
    for (int other = first_bit; other < end; other += first_bit)
      total = binary(combine, total, load(place(i, leader + other)));
    x = with_lane(x, b_.integer(i), total);
  }
  b_.barrier();
  return x;
}

}  // namespace tenon
