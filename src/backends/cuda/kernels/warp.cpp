#include "backends/cuda/kernels/warp.h"

#include <algorithm>

#include "support/error.h"

namespace tenon {
namespace {

using enum DType;

constexpr auto warp_products = std::to_array<WarpProduct>({
    {F16, F16, F32, "m16n8k16.row.col.f32.f16.f16.f32"},
    {BF16, BF16, F32, "m16n8k16.row.col.f32.bf16.bf16.f32"},
    {I8, I8, I32, "m16n8k32.row.col.s32.s8.s8.s32"},
    {U8, I8, I32, "m16n8k32.row.col.s32.u8.s8.s32"},
    {I8, U8, I32, "m16n8k32.row.col.s32.s8.u8.s32"},
    {U8, U8, I32, "m16n8k32.row.col.s32.u8.u8.s32"},
});

Val shuffle_word(GpuBuilder& b, const Val& word, int bits) {
  const auto number = [&](int value) { return b.integer(value, I32).ref; };
  return {&b,
          b.intrinsic("llvm.nvvm.shfl.sync.bfly.i32", {},
                      {number(-1), word.ref, number(bits), number(warp_size - 1)}),
          U32};
}

Val shuffle_scalar(GpuBuilder& b, const Val& x, int bits) {
  if (bytes_of(x.dtype) < 4) return convert(shuffle_word(b, convert(x, U32), bits), x.dtype);
  if (bytes_of(x.dtype) == 4)
    return reinterpret(shuffle_word(b, reinterpret(x, U32), bits), x.dtype);
  const auto half = [&](int shift) {
    return convert(shuffle_word(b, convert(reinterpret(x, U64) >> shift, U32), bits), U64) << shift;
  };
  const Val low = half(0);
  return reinterpret(low | half(32), x.dtype);
}

}  // namespace

Val shuffle_xor(GpuBuilder& b, const Val& x, int bits) {
  Val result = x;
  for (int i = 0; i < x.lanes; ++i)
    result = with_lane(result, b.integer(i), shuffle_scalar(b, lane(x, b.integer(i)), bits));
  return result;
}

void copy_async(GpuBuilder& b, const Ptr& to, const Ptr& from, const Val& is_inside) {
  const Val bytes = select(is_inside, b.integer(chunk_bytes, U32), b.integer(0, U32));
  b.instruction("cp.async.cg.shared.global [$0], [$1], 16, $2;", {}, {to.ref, from.ref, bytes.ref});
}

void commit_copies(GpuBuilder& b) { b.instruction("cp.async.commit_group;"); }

void wait_for_copies(GpuBuilder& b, int pending) {
  b.instruction(fmt::format("cp.async.wait_group {};", pending));
}

std::vector<Val> load_matrices(GpuBuilder& b, const Ptr& row, int count, Transposed transposed) {
  return b.instruction(
      fmt::format("ldmatrix.sync.aligned.m8n8.x{}{}.shared.b16 {}, [${}];", count,
                  transposed == Transposed::Yes ? ".trans" : "", register_list(0, count), count),
      std::vector(count, U32), {row.ref});
}

const WarpProduct* WarpProduct::find(DType left, DType right, DType sums) {
  const auto* found = std::ranges::find_if(warp_products, [&](const WarpProduct& row) {
    return row.left == left && row.right == right && row.sums == sums;
  });
  return found == warp_products.end() ? nullptr : found;
}

WarpProduct::Sums WarpProduct::multiply_add(GpuBuilder& b, std::span<const Val> a,
                                            std::span<const Val> b_columns, const Sums& c) const {
  std::vector<LLVMValueRef> arguments;
  for (const std::span<const Val> operand : {a, b_columns, std::span<const Val>(c)}) {
    for (const Val& word : operand) arguments.push_back(word.ref);
  }
  const std::vector<Val> d =
      b.instruction(fmt::format("mma.sync.aligned.{} {}, {}, {}, {};", name, register_list(0, 4),
                                register_list(4, 4), register_list(8, 2), register_list(10, 4)),
                    std::vector(c.size(), sums), arguments);
  return {d[0], d[1], d[2], d[3]};
}

}  // namespace tenon
