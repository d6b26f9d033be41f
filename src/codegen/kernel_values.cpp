// Arithmetic and lane operations on kernel values.
#include <llvm-c/Core.h>

#include <numeric>

#include "codegen/kernel_builder.h"
#include "format/cuda_abi.h"
#include "support/error.h"

namespace tenon {
namespace {

using enum ExprKind;

Val instruction(LLVMOpcode opcode, const Val& a, const Val& b) {
  return {a.builder, LLVMBuildBinOp(a.builder->llvm(), opcode, a.ref, b.ref, ""), a.dtype, a.lanes};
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

/// The upper half of the product of two unsigned 64-bit scalars.
Val high_product(const Val& a, const Val& b) {
  KernelBuilder& builder = *a.builder;
  // For PTX, LLVM 19 aborts on some products of 128 bits whose operand is made in another block.
  if (builder.machine().architecture == cuda_architecture)
    return {&builder, builder.intrinsic("llvm.nvvm.mulhi.ull", {}, {a.ref, b.ref})};
  LLVMBuilderRef llvm = builder.llvm();
  LLVMTypeRef wide = LLVMInt128TypeInContext(LLVMGetTypeContext(LLVMTypeOf(a.ref)));
  const auto widened = [&](const Val& x) { return LLVMBuildZExt(llvm, x.ref, wide, ""); };
  LLVMValueRef whole = LLVMBuildMul(llvm, widened(a), widened(b), "");
  LLVMValueRef high = LLVMBuildLShr(llvm, whole, LLVMConstInt(wide, 64, 0), "");
  return {&builder, LLVMBuildTrunc(llvm, high, LLVMTypeOf(a.ref), "")};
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

Val quotient(const Val& a, const Size& b) {
  KernelBuilder& builder = *a.builder;
  const Size divisor = max(b, 1);
  if (divisor.is_constant() || a.lanes != 1) return quotient(a, builder.size(divisor));
  constexpr int fraction_bits = 62;
  const Val reciprocal = builder.size(floor_div(Size(int64_t{1} << fraction_bits), divisor));
  // It is right, or one too low.
  const Val guess = high_product(a << (64 - fraction_bits), reciprocal);
  return guess + convert((guess + 1) * builder.size(divisor) <= a, DType::I64);
}

Val fma(const Val& a, const Val& b, const Val& c) {
  if (!is_float(a.dtype)) return a * b + c;
  const int lanes = std::max({a.lanes, b.lanes, c.lanes});
  LLVMValueRef result =
      a.builder->intrinsic("llvm.fma", {a.builder->type(a.dtype, lanes)},
                           {splat(a, lanes).ref, splat(b, lanes).ref, splat(c, lanes).ref});
  return {a.builder, result, a.dtype, lanes};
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
          then.dtype, std::min(then.alignment, otherwise.alignment)};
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

Val some_lanes(const Val& x, int first, int count) {
  std::vector<int> picks(count);
  std::iota(picks.begin(), picks.end(), first);
  return pick_lanes(x, x, picks);
}

Val any_lane(const Val& condition) {
  if (condition.lanes == 1) return condition;
  KernelBuilder& b = *condition.builder;
  return {&b, b.intrinsic("llvm.vector.reduce.or", {LLVMTypeOf(condition.ref)}, {condition.ref}),
          DType::Bool};
}

Val fold_lanes(const Val& x, const std::function<Val(const Val&, const Val&)>& combine) {
  if (x.lanes == 1) return x;
  const auto half = [&](int start) {
    return x.lanes == 2 ? lane(x, x.builder->integer(start)) : some_lanes(x, start, x.lanes / 2);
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
