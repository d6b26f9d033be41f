#include "backends/cuda/kernels/prologue.h"

#include "ir/editing.h"
#include "tenon/ir/builder.h"

namespace tenon {
namespace {

/// Of a larger weight, a kernel may read only a few rows, or the start would be evicted in time.
constexpr int64_t max_prefetched_bytes = 8 << 20;
constexpr int64_t piece_bytes = 8 << 10;

/// The first thread of each block takes its share of the pieces.
void prefetch_into_l2(GpuBuilder& b, const Ptr& start, int64_t bytes) {
  const Var offset(b.begin() * piece_bytes);
  b.while_loop([&] { return offset < bytes; },
               [&] {
                 const Val length = convert(min(bytes - offset, piece_bytes), DType::U32);
                 b.instruction("cp.async.bulk.prefetch.L2.global [$0], $1;", {},
                               {(start + offset).ref, length.ref});
                 offset.set(offset + b.blocks() * piece_bytes);
               });
}

}  // namespace

void emit_prologue(GpuBuilder& b, const Node& node, std::span<const Layout> layouts) {
  if (!b.gpu().starts_kernels_early()) return;
  b.if_else(equal(b.thread(), 0), [&] {
    for (int slot = 0; slot < std::ssize(node.inputs()); ++slot) {
      const Tensor* weight = constant_in(node.input(slot));
      if (weight == nullptr || weight->bytes() > max_prefetched_bytes) continue;
      const int64_t bytes = weight->bytes() / chunk_bytes * chunk_bytes;
      const Ptr start = b.operand(slot, DType::U8);
      if (bytes > 0 && start.alignment >= chunk_bytes &&
          layouts[slot].is_dense(node.input(slot)->shape())) {
        prefetch_into_l2(b, start, bytes);
      }
    }
  });
  b.instruction("griddepcontrol.wait;");
}

void let_next_kernel_start(GpuBuilder& b) {
  if (b.gpu().starts_kernels_early()) b.instruction("griddepcontrol.launch_dependents;");
}

}  // namespace tenon
