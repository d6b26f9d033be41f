// Arithmetic, conversions and lane operations on kernel values.
#include <llvm-c/Core.h>

#include <cmath>
#include <numeric>

#include "codegen/kernel_builder.h"
#include "support/error.h"

namespace tenon {
namespace {

using enum ExprKind;

bool is_signed(DType dtype) { return signed_integers.contains(dtype); }

Val instruction(LLVMOpcode opcode, const Val& a, const Val& b) {
  return {a.builder, LLVMBuildBinOp(a.builder->llvm(), opcode, a.ref, b.ref, ""), a.dtype, a.lanes};
}

Val cast_instruction(LLVMOpcode opcode, const Val& x, DType dtype) {
  KernelBuilder& b = *x.builder;
  return {&b, LLVMBuildCast(b.llvm(), opcode, x.ref, b.type(dtype, x.lanes), ""), dtype, x.lanes};
}

Val compare(ExprKind kind, const Val& a, const Val& b) {
  const auto pick = [&](auto less, auto less_equal, auto equal) {
    if (kind == Equal) return equal;
    return kind == Less ? less : less_equal;
  };
  LLVMBuilderRef llvm = a.builder->llvm();
  const LLVMIntPredicate predicate = is_signed(a.dtype) ? pick(LLVMIntSLT, LLVMIntSLE, LLVMIntEQ)
                                                        : pick(LLVMIntULT, LLVMIntULE, LLVMIntEQ);
  LLVMValueRef result =
      is_float(a.dtype)
          ? LLVMBuildFCmp(llvm, pick(LLVMRealOLT, LLVMRealOLE, LLVMRealOEQ), a.ref, b.ref, "")
          : LLVMBuildICmp(llvm, predicate, a.ref, b.ref, "");
  return {a.builder, result, DType::Bool, a.lanes};
}

/// A NaN in `b` passes through the plain select, which is one instruction. One in `a` needs a test.
Val extreme(ExprKind kind, Val a, Val b) {
  if (LLVMIsConstant(b.ref) != 0) std::swap(a, b);
  const Val chosen = select(kind == Min ? a < b : b < a, a, b);
  return is_float(a.dtype) ? select(is_nan(a), a, chosen) : chosen;
}

/// Avoids both cases that trap: a divisor of 0, and the lowest integer divided by -1.
Val divide_integers(ExprKind kind, const Val& a, const Val& b) {
  const Val by_zero = equal(b, 0);
  const Val negates = is_signed(a.dtype) ? equal(b, -1) : by_zero;
  const Val divisor = select(by_zero | negates, b.like(1), b);
  if (kind == Rem) return instruction(is_signed(a.dtype) ? LLVMSRem : LLVMURem, a, divisor);
  const Val result = instruction(is_signed(a.dtype) ? LLVMSDiv : LLVMUDiv, a, divisor);
  return select(by_zero, a.like(0), select(negates, -a, result));
}

/// A count that is negative or too large shifts every bit out.
Val shift(ExprKind kind, const Val& a, const Val& count) {
  const Val most = splat(a.like(static_cast<double>(8 * bytes_of(a.dtype) - 1)), a.lanes);
  const Val fits = (0 <= count) & (count <= most);
  if (kind == ShiftRight && is_signed(a.dtype))
    return instruction(LLVMAShr, a, select(fits, count, most));
  return select(fits, instruction(kind == ShiftLeft ? LLVMShl : LLVMLShr, a, count), a.like(0));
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

/// For two rows whose numbers differ in `bit`: swaps that bit of the row number with the same bit
/// of the lane number.
void exchange_bit(Val& first, Val& second, int bit) {
  std::vector<int> low(first.lanes);
  std::vector<int> high(first.lanes);
  for (int i = 0; i < first.lanes; ++i) {
    low[i] = (i & bit) == 0 ? i : first.lanes + i - bit;
    high[i] = low[i] + bit;
  }
  const Val upper = pick_lanes(first, second, high);
  first = pick_lanes(first, second, low);
  second = upper;
}

}  // namespace

Val Val::like(double value) const { return builder->number(value, dtype); }

std::optional<int64_t> Val::constant() const {
  if (lanes != 1 || LLVMIsAConstantInt(ref) == nullptr) return std::nullopt;
  return LLVMConstIntGetSExtValue(ref);
}

Val binary(ExprKind kind, const Val& left, const Val& right) {
  ensure(left.dtype == right.dtype, "a kernel mixes two types");
  const Val a = splat(left, right.lanes);
  const Val b = splat(right, left.lanes);
  const bool real = is_float(a.dtype);
  const bool logical = a.dtype == DType::Bool;
  switch (kind) {
    case Add: return logical ? a | b : instruction(real ? LLVMFAdd : LLVMAdd, a, b);
    case Sub: return instruction(real ? LLVMFSub : LLVMSub, a, b);
    case Mul: return instruction(real ? LLVMFMul : LLVMMul, a, b);
    case Div: return real ? instruction(LLVMFDiv, a, b) : divide_integers(kind, a, b);
    case Rem: return divide_integers(kind, a, b);
    case Min:
    case Max: return extreme(kind, a, b);
    case Less:
    case LessEqual:
    case Equal: return compare(kind, a, b);
    case And: return instruction(LLVMAnd, a, b);
    case Or: return instruction(LLVMOr, a, b);
    case Xor: return instruction(LLVMXor, a, b);
    case ShiftLeft:
    case ShiftRight: return shift(kind, a, b);
    default: throw InternalError("not a binary operation");
  }
}

Val operator-(const Val& x) {
  if (!is_float(x.dtype)) return 0 - x;
  return {x.builder, LLVMBuildFNeg(x.builder->llvm(), x.ref, ""), x.dtype, x.lanes};
}

Val quotient(const Val& a, const Val& b) {
  return instruction(LLVMUDiv, splat(a, b.lanes), splat(b, a.lanes));
}

Val fma(const Val& a, const Val& b, const Val& c) {
  if (!is_float(a.dtype)) return a * b + c;
  const int lanes = std::max({a.lanes, b.lanes, c.lanes});
  LLVMValueRef result =
      a.builder->intrinsic("llvm.fma", {a.builder->type(a.dtype, lanes)},
                           {splat(a, lanes).ref, splat(b, lanes).ref, splat(c, lanes).ref});
  return {a.builder, result, a.dtype, lanes};
}

Val dot_product(const Val& a, const Val& b, const Val& sums) {
  KernelBuilder& builder = *sums.builder;
  const bool is_bytes = sums.dtype == DType::I32;
  LLVMTypeRef operands =
      is_bytes ? LLVMTypeOf(sums.ref)
               : LLVMVectorType(LLVMBFloatTypeInContext(LLVMGetTypeContext(LLVMTypeOf(sums.ref))),
                                2 * sums.lanes);
  const auto operand = [&](const Val& x) {
    return LLVMBuildBitCast(builder.llvm(), x.ref, operands, "");
  };
  const std::string name = fmt::format(
      "llvm.x86.{}.{}", is_bytes ? "avx512.vpdpbusd" : "avx512bf16.dpbf16ps", 32 * sums.lanes);
  return {&builder, builder.intrinsic(name, {}, {sums.ref, operand(a), operand(b)}), sums.dtype,
          sums.lanes};
}

Val native_function(MathFunction function, const Val& x) {
  constexpr std::array names{"llvm.sqrt", "llvm.fabs", "llvm.floor", "llvm.ceil", "llvm.roundeven"};
  const char* name = names.at(static_cast<std::size_t>(function));
  return {x.builder, x.builder->intrinsic(name, {LLVMTypeOf(x.ref)}, {x.ref}), x.dtype, x.lanes};
}

Val select(const Val& condition, const Val& then, const Val& otherwise) {
  const int lanes = std::max({condition.lanes, then.lanes, otherwise.lanes});
  if (LLVMIsNull(condition.ref) != 0) return splat(otherwise, lanes);
  LLVMValueRef result = LLVMBuildSelect(then.builder->llvm(), condition.ref, splat(then, lanes).ref,
                                        splat(otherwise, lanes).ref, "");
  return {then.builder, result, then.dtype, lanes};
}

Ptr select(const Val& condition, const Ptr& then, const Ptr& otherwise) {
  if (const std::optional<int64_t> known = condition.constant())
    return *known != 0 ? then : otherwise;
  return {then.builder,
          LLVMBuildSelect(then.builder->llvm(), condition.ref, then.ref, otherwise.ref, ""),
          then.dtype};
}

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

// For bf16, LLVM's own cast calls a helper that not every libgcc has, or flushes denormals.
Val narrow(const Val& x, DType half) {
  if (half == DType::F16) return reinterpret(cast_instruction(LLVMFPTrunc, x, half), DType::U16);
  const Val bits = reinterpret(x, DType::U32);
  const Val rounded = bits + 0x7fff + ((bits >> 16) & 1);
  return convert(select(is_nan(x), bits | 0x400000, rounded) >> 16, DType::U16);
}

Val widen(const Val& bits, DType half) {
  if (half == DType::F16) return cast_instruction(LLVMFPExt, reinterpret(bits, half), DType::F32);
  return reinterpret(convert(bits, DType::U32) << 16, DType::F32);
}

Val splat(const Val& x, int lanes) {
  if (x.lanes >= lanes) return x;
  KernelBuilder& b = *x.builder;
  const Val empty{&b, LLVMGetPoison(b.type(x.dtype, lanes)), x.dtype, lanes};
  return pick_lanes(with_lane(empty, b.integer(0), x), empty, std::vector<int>(lanes, 0));
}

Val lane(const Val& x, const Val& index) {
  if (x.lanes == 1) return x;
  return {x.builder, LLVMBuildExtractElement(x.builder->llvm(), x.ref, index.ref, ""), x.dtype};
}

Val with_lane(const Val& x, const Val& index, const Val& value) {
  if (x.lanes == 1) return value;
  return {x.builder, LLVMBuildInsertElement(x.builder->llvm(), x.ref, value.ref, index.ref, ""),
          x.dtype, x.lanes};
}

Val pick_lanes(const Val& a, const Val& b, const std::vector<int>& picks) {
  std::vector<LLVMValueRef> numbers;
  numbers.reserve(picks.size());
  for (const int pick : picks) numbers.push_back(a.builder->integer(pick, DType::I32).ref);
  LLVMValueRef result = LLVMBuildShuffleVector(a.builder->llvm(), a.ref, b.ref,
                                               LLVMConstVector(numbers.data(), numbers.size()), "");
  return {a.builder, result, a.dtype, static_cast<int>(picks.size())};
}

Val fold_lanes(const Val& x, const std::function<Val(const Val&, const Val&)>& combine) {
  if (x.lanes == 1) return x;
  const auto half = [&](int start) {
    if (x.lanes == 2) return lane(x, x.builder->integer(start));
    std::vector<int> picks(x.lanes / 2);
    std::iota(picks.begin(), picks.end(), start);
    return pick_lanes(x, x, picks);
  };
  const Val low = half(0);
  return fold_lanes(combine(low, half(x.lanes / 2)), combine);
}

std::vector<Val> transpose(std::vector<Val> rows) {
  for (int bit = 1; bit < std::ssize(rows); bit *= 2) {
    for (int row = 0; row < std::ssize(rows); ++row) {
      if ((row & bit) == 0) exchange_bit(rows[row], rows[row + bit], bit);
    }
  }
  return rows;
}

// A transpose in which each pair of rows is added as soon as it has been formed.
Val sum_each(std::vector<Val> rows) {
  for (int bit = 1; bit < std::ssize(rows); bit *= 2) {
    for (int row = 0; row < std::ssize(rows); row += 2 * bit) {
      exchange_bit(rows[row], rows[row + bit], bit);
      rows[row] = rows[row] + rows[row + bit];
    }
  }
  return rows[0];
}

Val first_lanes(const Val& count, int lanes) {
  return count.builder->lane_numbers(lanes, DType::I32) <
         convert(max(min(count, lanes), 0), DType::I32);
}

}  // namespace tenon
