// Conversions of kernel values between types.
#include <llvm-c/Core.h>

#include <algorithm>
#include <cmath>

#include "codegen/kernel_builder.h"

namespace tenon {
namespace {

Val cast_instruction(LLVMOpcode opcode, const Val& x, DType dtype) {
  KernelBuilder& b = *x.builder;
  return {&b, LLVMBuildCast(b.llvm(), opcode, x.ref, b.type(dtype, x.lanes), ""), dtype, x.lanes};
}

Val saturate_to_integer(const Val& x, DType dtype) {
  const Range range = range_of(dtype);
  if (bytes_of(dtype) < 4) {  // both bounds are floats, and i32 holds them
    const Val number = is_signed(dtype) ? select(is_nan(x), x.like(0), x) : x;
    const Val low = x.like(static_cast<double>(range.min));
    return convert(
        cast_instruction(LLVMFPToSI, min(select(low < number, number, low), range.max), DType::I32),
        dtype);
  }
  const double limit =
      std::ldexp(1.0, static_cast<int>(8 * bytes_of(dtype)) - (is_signed(dtype) ? 1 : 0));
  const Val too_large = limit <= x;
  const Val safe = select(too_large | is_nan(x), x.like(0), max(x, range.min));
  return select(too_large, x.builder->integer(dtype == DType::U64 ? -1 : range.max, dtype),
                cast_instruction(is_signed(dtype) ? LLVMFPToSI : LLVMFPToUI, safe, dtype));
}

/// Rounds f64 to f32 towards an odd last bit, after which rounding to fewer bits is still correct.
Val round_to_odd(const Val& x) {
  const Val nearest = convert(x, DType::F32);
  const Val back = native_function(MathFunction::Abs, convert(nearest, DType::F64));
  const Val magnitude = native_function(MathFunction::Abs, x);
  const Val truncated = reinterpret(nearest, DType::U32) - convert(magnitude < back, DType::U32);
  return reinterpret(truncated | convert(!equal(back, magnitude), DType::U32), DType::F32);
}

// LLVM's own cast calls a helper that not every libgcc has, or flushes denormals.
Val bf16_by_integers(const Val& x) {
  const Val bits = reinterpret(x, DType::U32);
  const Val rounded = bits + 0x7fff + ((bits >> 16) & 1);
  return convert(select(is_nan(x), bits | 0x400000, rounded) >> 16, DType::U16);
}

Val bf16_by_cast(const Val& x) {
  KernelBuilder& b = *x.builder;
  LLVMTypeRef type = LLVMBFloatTypeInContext(LLVMGetTypeContext(LLVMTypeOf(x.ref)));
  if (x.lanes > 1) type = LLVMVectorType(type, x.lanes);
  return reinterpret({&b, LLVMBuildFPTrunc(b.llvm(), x.ref, type, ""), DType::BF16, x.lanes},
                     DType::U16);
}

constexpr int avx512_lanes = 16;

/// The instruction flushes denormals, so if any vector holds one, all take the long way. One test
/// for all keeps their arithmetic in one block, where it can overlap.
std::vector<Val> bf16_by_instruction(const std::vector<Val>& values) {
  constexpr int denormal_class = 0x20;
  KernelBuilder& b = *values[0].builder;
  std::vector<Var> bits;
  bits.reserve(values.size());
  Val is_denormal = b.integer(0, DType::Bool);
  for (const Val& x : values) {
    LLVMValueRef in_class = b.intrinsic("llvm.x86.avx512.fpclass.ps.512", {},
                                        {x.ref, b.integer(denormal_class, DType::I32).ref});
    is_denormal = is_denormal | Val{&b, in_class, DType::Bool, x.lanes};
    LLVMValueRef rounded = b.intrinsic("llvm.x86.avx512bf16.cvtneps2bf16.512", {}, {x.ref});
    bits.emplace_back(reinterpret({&b, rounded, DType::BF16, x.lanes}, DType::U16));
  }
  b.if_rarely(any_lane(is_denormal), [&] {
    for (std::size_t i = 0; i < values.size(); ++i) bits[i].set(bf16_by_integers(values[i]));
  });
  return {bits.begin(), bits.end()};
}

}  // namespace

Val convert(const Val& x, DType dtype) {
  if (x.dtype == dtype) return x;
  if (half_floats.contains(dtype)) {
    const bool needs_care = x.dtype == DType::F64 && dtype == DType::F16;
    return widen(narrow(needs_care ? round_to_odd(x) : convert(x, DType::F32), dtype), dtype);
  }
  if (dtype == DType::Bool) return !equal(x, 0);
  if (is_float(x.dtype)) {
    if (!is_float(dtype)) return saturate_to_integer(x, dtype);
    return cast_instruction(dtype == DType::F64 ? LLVMFPExt : LLVMFPTrunc, x, dtype);
  }
  if (is_float(dtype))
    return cast_instruction(is_signed(x.dtype) ? LLVMSIToFP : LLVMUIToFP, x, dtype);
  KernelBuilder& b = *x.builder;
  return {
      &b,
      LLVMBuildIntCast2(b.llvm(), x.ref, b.type(dtype, x.lanes), is_signed(x.dtype) ? 1 : 0, ""),
      dtype, x.lanes};
}

Val reinterpret(const Val& x, DType dtype) { return cast_instruction(LLVMBitCast, x, dtype); }

Val regrouped(const Val& x, DType dtype) {
  const auto lanes = static_cast<int>(x.lanes * bytes_of(x.dtype) / bytes_of(dtype));
  return reinterpret({x.builder, x.ref, x.dtype, lanes}, dtype);
}

std::vector<Val> round_to_bf16(std::vector<Val> values) {
  KernelBuilder& b = *values[0].builder;
  if (std::ranges::all_of(values, [&](const Val& x) { return b.bf16_bits.contains(x.ref); }))
    return values;
  if (b.machine().has("avx512bf16") && values[0].lanes == avx512_lanes) {
    values = bf16_by_instruction(values);
  } else {
    for (Val& x : values) x = b.machine().rounds_to_bf16 ? bf16_by_cast(x) : bf16_by_integers(x);
  }
  for (Val& x : values) x = widen(x, DType::BF16);
  return values;
}

Val narrow(const Val& x, DType half) {
  if (half == DType::F16) return reinterpret(cast_instruction(LLVMFPTrunc, x, half), DType::U16);
  return x.builder->bf16_bits.at(round_to_bf16({x})[0].ref);
}

Val widen(const Val& bits, DType half) {
  if (half == DType::F16) return cast_instruction(LLVMFPExt, reinterpret(bits, half), DType::F32);
  const Val x = reinterpret(convert(bits, DType::U32) << 16, DType::F32);
  bits.builder->bf16_bits.emplace(x.ref, bits);
  return x;
}

}  // namespace tenon
