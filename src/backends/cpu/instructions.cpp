#include "backends/cpu/instructions.h"

#include <fmt/core.h>
#include <llvm-c/Core.h>

namespace tenon {
namespace {

using enum DType;

int bits_in(const Val& sums) { return 32 * sums.lanes; }

LLVMValueRef seen_as(LLVMTypeRef type, const Val& x) {
  return LLVMBuildBitCast(x.builder->llvm(), x.ref, type, "");
}

Val x86(const std::string& name, const Val& like, std::vector<LLVMValueRef> arguments) {
  return {like.builder, like.builder->intrinsic("llvm.x86." + name, {}, std::move(arguments)),
          like.dtype, like.lanes};
}

Val vpdpbusd(const Val& a, const Val& b, const Val& sums) {
  return x86(fmt::format("avx512.vpdpbusd.{}", bits_in(sums)), sums, {sums.ref, a.ref, b.ref});
}

Val vpdpbusd_swapped(const Val& a, const Val& b, const Val& sums) { return vpdpbusd(b, a, sums); }

/// Each lane is the sum of two neighbours, in `dtype`.
Val add_pairs(const Val& x, DType dtype) {
  const auto every_other = [&](int first) {
    std::vector<int> picks(x.lanes / 2);
    for (int i = 0; i < x.lanes / 2; ++i) picks[i] = 2 * i + first;
    return convert(pick_lanes(x, x, picks), dtype);
  };
  const Val even = every_other(0);
  return even + every_other(1);
}

Val add_pairs_of_products(const Val& a, const Val& b, const Val& like) {
  return x86(bits_in(like) == 512 ? "avx512.pmaddw.d.512" : "avx2.pmadd.wd", like, {a.ref, b.ref});
}

/// Weights that are bytes in memory are widened as they are loaded.
Val vpmaddwd(const Val& a, const Val& b, const Val& sums) {
  const Val weights = convert(regrouped(b, b.dtype == U16 ? I8 : I16), I16);
  return sums + add_pairs_of_products(regrouped(a, I16), weights, sums);
}

Val vpdpwssd(const Val& a, const Val& b, const Val& sums) {
  return x86(fmt::format("avx512.vpdpwssd.{}", bits_in(sums)), sums, {sums.ref, a.ref, b.ref});
}

Val pairs_of_bytes(const Val& without_sign, const Val& with_sign) {
  return x86(bits_in(with_sign) == 512 ? "avx512.pmaddubs.w.512" : "avx2.pmadd.ub.sw",
             regrouped(with_sign, I16),
             {regrouped(without_sign, U8).ref, regrouped(with_sign, I8).ref});
}

Val vpmaddubsw(const Val& a, const Val& b, const Val& sums) {
  return regrouped(regrouped(sums, I16) + pairs_of_bytes(b, a), I32);
}

/// Two bytes with no sign could saturate, but their magnitudes cannot. `a` must not hold -128.
Val vpsignb_and_vpmaddubsw(const Val& a, const Val& b, const Val& sums) {
  const Val left = regrouped(a, I8);
  const Val right = regrouped(b, I8);
  // AVX-512 has masks in place of the instruction.
  const Val with_both_signs = bits_in(sums) == 512
                                  ? select(right < 0, -left, left)
                                  : x86("avx2.psign.b", left, {left.ref, right.ref});
  return vpmaddubsw(regrouped(with_both_signs, U32), regrouped(max(right, -right), U32), sums);
}

Val join_parts_on_x86(const Val& sums) {
  const Val parts = regrouped(sums, I16);
  return add_pairs_of_products(parts, splat(parts.like(1), parts.lanes), sums);
}

Val vpmaddubsw_and_join(const Val& a, const Val& b, const Val& sums) {
  return sums + join_parts_on_x86(regrouped(pairs_of_bytes(a, b), I32));
}

Val smull(const Val& a, const Val& b, const Val& sums) {
  const Val left = convert(regrouped(a, I8), I16);
  const Val pairs = add_pairs(left * convert(regrouped(b, I8), I16), I16);
  return regrouped(regrouped(sums, I16) + pairs, I32);
}

Val join_parts_on_arm(const Val& sums) { return add_pairs(regrouped(sums, I16), I32); }

Val vdpbf16ps(const Val& a, const Val& b, const Val& sums) {
  LLVMTypeRef pairs = LLVMVectorType(
      LLVMBFloatTypeInContext(LLVMGetTypeContext(LLVMTypeOf(sums.ref))), 2 * sums.lanes);
  return x86(fmt::format("avx512bf16.dpbf16ps.{}", bits_in(sums)), sums,
             {sums.ref, seen_as(pairs, a), seen_as(pairs, b)});
}

Val sdot(const Val& a, const Val& b, const Val& sums) {
  KernelBuilder& builder = *sums.builder;
  LLVMTypeRef bytes = builder.type(I8, 4 * sums.lanes);
  return {&builder,
          builder.intrinsic("llvm.aarch64.neon.sdot", {LLVMTypeOf(sums.ref), bytes},
                            {sums.ref, seen_as(bytes, b), seen_as(bytes, a)}),
          sums.dtype, sums.lanes};
}

/// Element `i` of each lane.
Val element_of(const Val& lanes, DType element, int i) {
  const Val bits = lanes >> (8 * bytes_of(element) * i);
  return is_float(element) ? widen(convert(bits, U16), element) : convert(bits, element);
}

}  // namespace

std::span<const MatrixInstruction> MatrixInstruction::dot_products() {
  static const std::vector<MatrixInstruction> table{
      {"vpdpbusd", U8, I8, I32, 4, {"avx512vnni", "avxvnni"}, vpdpbusd},
      {"vpmaddubsw", U8, I8, I32, 4, {"avx2"}, vpmaddubsw_and_join, nullptr, true},
      {"vpmaddwd", I16, I8, I32, 2, {"avx2"}, vpmaddwd},
      {"vpdpwssd", I16, I16, I32, 2, {"avx512vnni", "avxvnni"}, vpdpwssd},
      {"vpmaddwd", I16, I16, I32, 2, {"avx2"}, vpmaddwd},
      {"vdpbf16ps", BF16, BF16, F32, 2, {"avx512bf16"}, vdpbf16ps},
      {"sdot", I8, I8, I32, 4, {"dotprod"}, sdot},
  };
  return table;
}

std::span<const MatrixInstruction> MatrixInstruction::block_products() {
  static const std::vector<MatrixInstruction> table{
      {"vpdpbusd", I8, U8, I32, 4, {"avx512vnni", "avxvnni"}, vpdpbusd_swapped},
      {"vpmaddubsw", I8, U8, I32, 4, {"avx2"}, vpmaddubsw, join_parts_on_x86},
      {"vpsignb", I8, I8, I32, 4, {"avx2"}, vpsignb_and_vpmaddubsw, join_parts_on_x86},
      {"sdot", I8, I8, I32, 4, {"dotprod"}, sdot},
      {"smull", I8, I8, I32, 4, {"neon"}, smull, join_parts_on_arm},
  };
  return table;
}

MatrixInstruction MatrixInstruction::portable_twin() const {
  MatrixInstruction twin = *this;
  twin.native = nullptr;
  twin.join_parts = nullptr;
  twin.needs_small_pairs = false;
  return twin;
}

DType MatrixInstruction::lane_type(DType element) const {
  if (depth == 1) return element;
  return depth * bytes_of(element) == bytes_of(U16) ? U16 : U32;
}

Val MatrixInstruction::load_left(const Ptr& from, int64_t count) const {
  const DType lane = lane_type(from.dtype);
  if (count == depth) return load(from.as(lane));
  const int64_t bytes = bytes_of(from.dtype);
  const Ptr bits = from.as(bytes == 1 ? U8 : U16);
  Val elements = convert(load(bits), lane);
  for (int64_t i = 1; i < count; ++i)
    elements = elements | (convert(load(bits + i), lane) << (8 * bytes * i));
  return elements;
}

Val MatrixInstruction::apply(const Val& a, const Val& b, const Val& totals) const {
  if (native != nullptr) return native(a, b, totals);
  if (depth == 1) return fma(a, b, totals);
  Val result = totals;
  for (int i = depth - 1; i >= 0; --i) {
    result =
        fma(convert(element_of(a, left, i), sums), convert(element_of(b, right, i), sums), result);
  }
  return result;
}

}  // namespace tenon
