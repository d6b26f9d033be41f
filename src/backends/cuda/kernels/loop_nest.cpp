// The kernel for whatever is defined element by element: elementwise chains, gathers, reductions,
// normalisations, copies and scatters.
#include <algorithm>

#include "backends/cuda/kernels/families.h"
#include "backends/cuda/kernels/nest.h"
#include "codegen/axes.h"

namespace tenon {
namespace {

/// Two updates of one element must come in order. They can meet only if they agree on each axis
/// that is a coordinate of the target as it stands. So threads share out those axes, and each runs
/// through the others alone.
void emit_updates(Step& step, GpuBuilder& b, const Index& axes, const Step::Store& store) {
  const std::vector<Expr> target = step.root().op().update({step.root(), axes, step}).index;
  Index apart;
  Index in_order;
  for (const Size& axis : axes) {
    const auto is_axis = [&](const Expr& at) {
      return at.as_size() != nullptr && *at.as_size() == axis;
    };
    (std::ranges::any_of(target, is_axis) ? apart : in_order).push_back(axis);
  }
  const Sweep threads(apart, 1);
  const Sweep turns(in_order, 1);
  step.call.tiles = ceil_div(threads.count(), b.threads()) * min(turns.count(), 1);
  if (step.call.tiles == 0) return;
  b.for_each_tile([&](const Val& tile) {
    const Val position = tile * b.threads() + b.thread();
    b.if_else(threads.is_inside(position), [&] {
      const Scope top(b);
      const Scope own = threads.at(top, position);
      b.for_range(b.size(turns.count()), [&](const Val& turn) {
        Scope update = turns.at(own, turn);
        update.store(store.target, update(store.value));
      });
    });
  });
}

}  // namespace

void emit_gpu_loop_nest(Step& step, GpuBuilder& b) {
  const auto [axes, stores] = step.whole_nest();
  if (step.root().op().form == Form::Update) return emit_updates(step, b, axes, stores[0]);
  const Nest nest(b, axes, stores);
  step.call.tiles = nest.tiles();
  nest.emit();
}

}  // namespace tenon
