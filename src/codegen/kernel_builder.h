// A small typed layer over LLVM IR, so that a kernel's source reads like the loop that it emits.
//
// A `Val` is a scalar or a vector in a register. Operators splat a scalar to meet a vector, and
// give a C++ number the type of the other operand. The 16-bit floats exist only in memory: a load
// widens them to f32 and a store rounds.
#pragma once

#include <llvm-c/Types.h>

#include <concepts>
#include <functional>
#include <map>
#include <memory>

#include "codegen/machine.h"
#include "tenon/ir/expr.h"

namespace tenon {

class KernelBuilder;

struct Val {
  KernelBuilder* builder = nullptr;
  LLVMValueRef ref = nullptr;
  DType dtype = DType::I64;
  int lanes = 1;

  /// A constant of the same type.
  Val like(double value) const;
  std::optional<int64_t> constant() const;
};

/// Counts in elements of `dtype`.
struct Ptr {
  KernelBuilder* builder = nullptr;
  LLVMValueRef ref = nullptr;
  DType dtype = DType::U8;
  /// The bytes that the address is known to be a multiple of. Adding an offset forgets it.
  int64_t alignment = 1;

  Ptr as(DType other) const { return {builder, ref, other, alignment}; }
  Ptr aligned(int64_t bytes) const { return {builder, ref, dtype, bytes}; }
};

/// The register type that holds the bits of an element as it lies in memory.
inline DType stored_type(DType dtype) {
  if (dtype == DType::Bool) return DType::U8;
  return half_floats.contains(dtype) ? DType::U16 : dtype;
}

/// Which lanes take part; all of them if empty.
using Mask = std::optional<Val>;

/// A value that loops and branches can change.
class Var {
 public:
  explicit Var(const Val& initial);
  operator Val() const { return get(); }
  Val get() const;
  void set(const Val& value) const;

 private:
  Val slot_;
};

/// An LLVM module with one kernel function in it, and the context that owns it.
struct KernelModule {
  std::shared_ptr<LLVMOpaqueContext> context;
  LLVMModuleRef module = nullptr;
};

/// A back end derives its own, which says how a kernel is called and how it reaches memory.
class KernelBuilder {
 public:
  KernelBuilder(const KernelBuilder&) = delete;
  KernelBuilder& operator=(const KernelBuilder&) = delete;
  virtual ~KernelBuilder();

  const Machine& machine() const { return machine_; }

  /// The first tile to compute, and one past the last.
  virtual Val begin() = 0;
  virtual Val end() = 0;
  virtual Ptr scratch(DType dtype) = 0;
  /// On a CPU, a Load in this slot reads the scratch.
  static constexpr int scratch_slot = -1;
  virtual Ptr operand(int slot, DType dtype) = 0;
  /// A size without loop axes. Unless it is a constant, it becomes an argument of the kernel.
  Val size(const Size& size);
  const std::vector<Size>& size_arguments() const { return size_arguments_; }
  /// For a load of `count` elements that must not happen to read instead.
  Ptr zeros(DType dtype, int64_t count);
  /// Of scalars in f64.
  virtual Val call_table(MathFunction function, const Val& x, const Val& y) = 0;

  Val integer(int64_t value, DType dtype = DType::I64);
  Val number(double value, DType dtype);
  /// 0, 1, 2 and so on.
  Val lane_numbers(int lanes, DType dtype = DType::I64);

  void for_range(const Val& begin, const Val& end, int64_t step,
                 const std::function<void(Val)>& body);
  void for_range(const Val& count, const std::function<void(Val)>& body) {
    for_range(integer(0), count, 1, body);
  }
  void while_loop(const std::function<Val()>& condition, const std::function<void()>& body);
  /// A constant condition emits only the branch that it picks.
  void if_else(const Val& condition, const std::function<void()>& then,
               const std::function<void()>& otherwise = {});
  /// Keeps `then` out of the way of the usual path.
  void if_rarely(const Val& condition, const std::function<void()>& then);
  void return_if(const Val& condition, int status);
  /// Loads here the sizes and addresses that `body` needs, so that they take no registers before.
  void with_arguments_reloaded(const std::function<void()>& body);

  virtual KernelModule finish() = 0;

  // For the operations below.
  /// What each widened bf16 value came from, so that storing it does not round it again.
  std::map<LLVMValueRef, Val> bf16_bits;
  LLVMBuilderRef llvm() const { return builder_; }
  LLVMTypeRef type(DType dtype, int lanes) const;
  LLVMValueRef intrinsic(std::string_view name, std::vector<LLVMTypeRef> overloads,
                         std::vector<LLVMValueRef> arguments);
  /// Emits `make` at the top of the function.
  LLVMValueRef in_entry(const std::function<LLVMValueRef()>& make);
  // These move elements as their `stored_type`.
  virtual LLVMValueRef load_bits(const Ptr& from, int lanes, const Mask& mask) = 0;
  virtual void store_bits(const Ptr& to, const Val& bits, const Mask& mask) = 0;
  virtual LLVMValueRef gather_bits(const Ptr& from, const Val& offsets, const Mask& mask) = 0;
  virtual void scatter_bits(const Ptr& to, const Val& offsets, const Val& bits,
                            const Mask& mask) = 0;

 protected:
  /// `address_space` is that of the operands.
  KernelBuilder(const Machine& machine, LLVMTypeRef (*signature)(LLVMContextRef),
                unsigned address_space);

  const KernelModule& module() const { return module_; }
  LLVMContextRef context() const { return module_.context.get(); }
  LLVMValueRef function() const { return function_; }
  LLVMAttributeRef attribute(std::string_view name) const;
  /// `in_entry`, the first time that it is called with this key.
  LLVMValueRef once_in_entry(int64_t key, const std::function<LLVMValueRef()>& make);

 private:
  virtual Val size_argument(int64_t index) = 0;
  /// Ends the kernel with a failure.
  virtual void leave(int status) = 0;
  LLVMBasicBlockRef new_block() const;
  LLVMValueRef in_block(LLVMBasicBlockRef block, const std::function<LLVMValueRef()>& make);

  /// Those that have been loaded, and the block that loads them if it is not the entry.
  struct Arguments {
    LLVMBasicBlockRef block = nullptr;
    std::map<int64_t, LLVMValueRef> by_key;
  };

  const Machine& machine_;
  unsigned address_space_;
  KernelModule module_;
  LLVMValueRef function_;
  LLVMBuilderRef builder_;
  std::map<int64_t, LLVMValueRef> zeros_;  // by their bytes
  Arguments arguments_;
  std::vector<Size> size_arguments_;
};

inline bool is_signed(DType dtype) { return signed_integers.contains(dtype); }

/// The kinds from Add to ShiftRight, with the meaning that they have in an Expr.
Val binary(ExprKind kind, const Val& a, const Val& b);

template <class T>
concept Operand = std::convertible_to<T, Val> || std::is_arithmetic_v<T>;
template <class A, class B>
concept Operands =
    Operand<A> && Operand<B> && !(std::is_arithmetic_v<A> && std::is_arithmetic_v<B>);

template <class A, class B>
Val binary_of(ExprKind kind, const A& a, const B& b) {
  if constexpr (std::is_arithmetic_v<A>) {
    return binary(kind, Val(b).like(static_cast<double>(a)), b);
  } else if constexpr (std::is_arithmetic_v<B>) {
    return binary(kind, a, Val(a).like(static_cast<double>(b)));
  } else {
    return binary(kind, Val(a), Val(b));
  }
}

// clang-format off
template <class A, class B> requires Operands<A, B> Val operator+(const A& a, const B& b) { return binary_of(ExprKind::Add, a, b); }
template <class A, class B> requires Operands<A, B> Val operator-(const A& a, const B& b) { return binary_of(ExprKind::Sub, a, b); }
template <class A, class B> requires Operands<A, B> Val operator*(const A& a, const B& b) { return binary_of(ExprKind::Mul, a, b); }
template <class A, class B> requires Operands<A, B> Val operator/(const A& a, const B& b) { return binary_of(ExprKind::Div, a, b); }
template <class A, class B> requires Operands<A, B> Val operator&(const A& a, const B& b) { return binary_of(ExprKind::And, a, b); }
template <class A, class B> requires Operands<A, B> Val operator|(const A& a, const B& b) { return binary_of(ExprKind::Or, a, b); }
template <class A, class B> requires Operands<A, B> Val operator<<(const A& a, const B& b) { return binary_of(ExprKind::ShiftLeft, a, b); }
template <class A, class B> requires Operands<A, B> Val operator>>(const A& a, const B& b) { return binary_of(ExprKind::ShiftRight, a, b); }
template <class A, class B> requires Operands<A, B> Val operator<(const A& a, const B& b) { return binary_of(ExprKind::Less, a, b); }
template <class A, class B> requires Operands<A, B> Val operator<=(const A& a, const B& b) { return binary_of(ExprKind::LessEqual, a, b); }
template <class A, class B> requires Operands<A, B> Val equal(const A& a, const B& b) { return binary_of(ExprKind::Equal, a, b); }
template <class A, class B> requires Operands<A, B> Val min(const A& a, const B& b) { return binary_of(ExprKind::Min, a, b); }
template <class A, class B> requires Operands<A, B> Val max(const A& a, const B& b) { return binary_of(ExprKind::Max, a, b); }
// clang-format on

Val operator-(const Val& x);
inline Val operator!(const Val& x) { return binary_of(ExprKind::Xor, x, 1); }
inline Val is_nan(const Val& x) { return !equal(x, x); }
/// For a dividend that is not negative and a divisor that is positive.
Val quotient(const Val& a, const Val& b);
/// The same for a dividend below 2^61. It multiplies by a reciprocal that the runtime works out.
Val quotient(const Val& a, const Size& b);
/// `a * b + c`, rounded once.
Val fma(const Val& a, const Val& b, const Val& c);
/// Sqrt, Abs, Floor, Ceil or Round, which every machine has an instruction for.
Val native_function(MathFunction function, const Val& x);
Val select(const Val& condition, const Val& then, const Val& otherwise);
Ptr select(const Val& condition, const Ptr& then, const Ptr& otherwise);

/// To a 16-bit float, this rounds and leaves the value in f32.
Val convert(const Val& x, DType dtype);
/// Between register types of one size.
Val reinterpret(const Val& x, DType dtype);
/// The same bits of a vector, as lanes of another width.
Val regrouped(const Val& x, DType dtype);
/// Faster than one at a time. The values have equally many lanes, and stay in f32.
std::vector<Val> round_to_bf16(std::vector<Val> values);
/// The bits of the nearest 16-bit float, as a u16, and back.
Val narrow(const Val& x, DType half);
Val widen(const Val& bits, DType half);

Val splat(const Val& x, int lanes);
Val lane(const Val& x, const Val& index);
Val with_lane(const Val& x, const Val& index, const Val& value);
/// Lanes of `a` followed by `b`, picked by number.
Val pick_lanes(const Val& a, const Val& b, const std::vector<int>& picks);
Val some_lanes(const Val& x, int first, int count);
Val any_lane(const Val& condition);
/// Folds the lanes into a scalar, in a fixed order.
Val fold_lanes(const Val& x, const std::function<Val(const Val&, const Val&)>& combine);
inline Val fold_lanes(ExprKind combine, const Val& x) {
  return fold_lanes(x, [=](const Val& a, const Val& b) { return binary(combine, a, b); });
}
/// Transposes as many vectors as each has lanes.
std::vector<Val> transpose(std::vector<Val> rows);
/// For as many vectors as each has lanes: lane `i` is the sum of vector `i`.
Val sum_each(std::vector<Val> rows);
/// The lanes below `count`.
Val first_lanes(const Val& count, int lanes);

Ptr operator+(const Ptr& pointer, const Val& offset);
inline Ptr operator+(const Ptr& pointer, int64_t offset) {
  return pointer + pointer.builder->integer(offset);
}
/// Lanes outside the mask are not touched, and load as zero. An address needs only the
/// alignment of one element.
Val load(const Ptr& from, int lanes = 1, const Mask& mask = {});
void store(const Ptr& to, const Val& value, const Mask& mask = {});
Val gather(const Ptr& from, const Val& offsets, const Mask& mask);
/// The same, for distances below the lanes of which the last is the largest.
Val load_permuted(const Ptr& from, const Val& distances);
bool can_load_permuted(const Ptr& from, int lanes);
/// A gather that is faster where the elements lie within one vector, as in an enlarged image.
Val gather_nearby(const Ptr& from, const Val& offsets);
void scatter(const Ptr& to, const Val& offsets, const Val& value, const Mask& mask);

enum class CacheLevel : std::uint8_t { OnlyL1 = 0, L2 = 2, L1 = 3 };
void prefetch(const Ptr& address, CacheLevel level);

}  // namespace tenon
