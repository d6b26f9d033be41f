// The kernel function: its arguments, variables and control flow.
#include "codegen/kernel_builder.h"

#include <llvm-c/Core.h>

#include <algorithm>

#include "support/error.h"
#include "support/text.h"

namespace tenon {
namespace {

/// The fields of KernelArgs.
enum Table : std::uint8_t { OperandTable, SizeTable, FunctionTable };

/// Room for the widest vector of the widest type.
constexpr int zero_bytes = 128;

void add_attributes(LLVMValueRef function, LLVMContextRef context, const Machine& machine) {
  const auto add = [&](std::string_view key, const std::string& value) {
    LLVMAddAttributeAtIndex(
        function, LLVMAttributeFunctionIndex,
        LLVMCreateStringAttribute(context, key.data(), key.size(), value.data(), value.size()));
  };
  std::string features =
      join(machine.features, ",", [](const std::string& name) { return "+" + name; });
  if (machine.has("avx512f")) features += ",+evex512";
  add("target-features", features);
  add("tune-cpu", machine.tuning);
  add("min-legal-vector-width", std::to_string(8 * machine.vector_bytes));
  add("prefer-vector-width", std::to_string(8 * machine.vector_bytes));
  // The code is copied about as one blob, so it can refer to no library and no table of addresses.
  add("no-builtins", "");
  add("no-jump-tables", "true");
  constexpr std::string_view no_unwind = "nounwind";
  LLVMAddAttributeAtIndex(
      function, LLVMAttributeFunctionIndex,
      LLVMCreateEnumAttribute(
          context, LLVMGetEnumAttributeKindForName(no_unwind.data(), no_unwind.size()), 0));
}

}  // namespace

Var::Var(const Val& initial) : slot_(initial) {
  KernelBuilder& b = *initial.builder;
  slot_.ref = b.in_entry([&] { return LLVMBuildAlloca(b.llvm(), LLVMTypeOf(initial.ref), ""); });
  set(initial);
}

Val Var::get() const {
  KernelBuilder& b = *slot_.builder;
  return {&b, LLVMBuildLoad2(b.llvm(), b.type(slot_.dtype, slot_.lanes), slot_.ref, ""),
          slot_.dtype, slot_.lanes};
}

void Var::set(const Val& value) const {
  ensure(value.dtype == slot_.dtype, "a kernel variable changed its type");
  LLVMBuildStore(slot_.builder->llvm(), splat(value, slot_.lanes).ref, slot_.ref);
}

KernelBuilder::KernelBuilder(const Machine& machine) : machine_(machine) {
  LLVMContextRef context = LLVMContextCreate();
  module_ = {{context, LLVMContextDispose}, LLVMModuleCreateWithNameInContext("kernel", context)};
  LLVMTypeRef pointer = LLVMPointerTypeInContext(context, 0);
  std::array parameters{pointer, pointer, type(DType::I64, 1), type(DType::I64, 1)};
  function_ = LLVMAddFunction(
      module_.module, "kernel",
      LLVMFunctionType(type(DType::I32, 1), parameters.data(), parameters.size(), 0));
  add_attributes(function_, context, machine);

  builder_ = LLVMCreateBuilderInContext(context);
  LLVMPositionBuilderAtEnd(builder_, new_block());
  LLVMBasicBlockRef body = new_block();
  LLVMBuildBr(builder_, body);
  LLVMPositionBuilderAtEnd(builder_, body);
}

KernelBuilder::~KernelBuilder() { LLVMDisposeBuilder(builder_); }

KernelModule KernelBuilder::finish() {
  LLVMBuildRet(builder_, integer(0, DType::I32).ref);
  return module_;
}

LLVMTypeRef KernelBuilder::type(DType dtype, int lanes) const {
  LLVMContextRef context = module_.context.get();
  LLVMTypeRef element =
      LLVMIntTypeInContext(context, dtype == DType::Bool ? 1 : 8 * bytes_of(dtype));
  if (dtype == DType::F16) element = LLVMHalfTypeInContext(context);
  if (dtype == DType::F32) element = LLVMFloatTypeInContext(context);
  if (dtype == DType::F64) element = LLVMDoubleTypeInContext(context);
  return lanes == 1 ? element : LLVMVectorType(element, lanes);
}

LLVMTypeRef KernelBuilder::memory_type(DType dtype, int lanes) const {
  if (dtype == DType::Bool) return type(DType::U8, lanes);
  return type(half_floats.contains(dtype) ? DType::U16 : dtype, lanes);
}

LLVMBasicBlockRef KernelBuilder::new_block() const {
  return LLVMAppendBasicBlockInContext(module_.context.get(), function_, "");
}

LLVMValueRef KernelBuilder::in_entry(const std::function<LLVMValueRef()>& make) {
  LLVMBasicBlockRef here = LLVMGetInsertBlock(builder_);
  LLVMPositionBuilderBefore(builder_, LLVMGetLastInstruction(LLVMGetEntryBasicBlock(function_)));
  LLVMValueRef made = make();
  LLVMPositionBuilderAtEnd(builder_, here);
  return made;
}

LLVMValueRef KernelBuilder::intrinsic(std::string_view name, std::vector<LLVMTypeRef> overloads,
                                      std::vector<LLVMValueRef> arguments) {
  LLVMValueRef callee =
      LLVMGetIntrinsicDeclaration(module_.module, LLVMLookupIntrinsicID(name.data(), name.size()),
                                  overloads.data(), overloads.size());
  return LLVMBuildCall2(builder_, LLVMGlobalGetValueType(callee), callee, arguments.data(),
                        arguments.size(), "");
}

LLVMValueRef KernelBuilder::table_entry(int table, int64_t index, LLVMTypeRef type) {
  LLVMValueRef& entry = table_entries_[{table, index}];
  if (entry != nullptr) return entry;
  return entry = in_entry([&] {
           const Ptr args{this, LLVMGetParam(function_, 0), DType::I64};
           const Ptr start{this,
                           LLVMBuildLoad2(builder_, LLVMTypeOf(args.ref), (args + table).ref, ""),
                           DType::I64};
           return LLVMBuildLoad2(builder_, type, (start + index).ref, "");
         });
}

Val KernelBuilder::begin() { return {this, LLVMGetParam(function_, 2)}; }
Val KernelBuilder::end() { return {this, LLVMGetParam(function_, 3)}; }
Ptr KernelBuilder::scratch(DType dtype) { return {this, LLVMGetParam(function_, 1), dtype}; }

Ptr KernelBuilder::operand(int slot, DType dtype) {
  return {this, table_entry(OperandTable, slot, LLVMTypeOf(scratch(dtype).ref)), dtype};
}

Val KernelBuilder::size(const Size& size) {
  if (size.is_constant()) return integer(size.constant());
  ensure(size.axes() == 0, "a kernel argument depends on a loop");
  // Sizes that differ by a constant share an argument, and the constant goes into the address.
  if (size.constant() != 0) return this->size(size - size.constant()) + integer(size.constant());
  const int64_t index = std::ranges::find(size_arguments_, size) - size_arguments_.begin();
  if (index == std::ssize(size_arguments_)) size_arguments_.push_back(size);
  return {this, table_entry(SizeTable, index, type(DType::I64, 1))};
}

Ptr KernelBuilder::zeros(DType dtype) {
  if (zeros_ == nullptr) {
    LLVMTypeRef array = LLVMArrayType2(type(DType::U8, 1), zero_bytes);
    zeros_ = LLVMAddGlobal(module_.module, array, "zeros");
    LLVMSetInitializer(zeros_, LLVMConstNull(array));
    LLVMSetGlobalConstant(zeros_, 1);
    LLVMSetLinkage(zeros_, LLVMPrivateLinkage);
    LLVMSetAlignment(zeros_, 64);
  }
  return {this, zeros_, dtype};
}

Val KernelBuilder::call_table(MathFunction function, const Val& x, const Val& y) {
  LLVMTypeRef real = type(DType::F64, 1);
  std::array parameters{real, real};
  std::array arguments{x.ref, y.ref};
  LLVMValueRef callee =
      table_entry(FunctionTable, static_cast<int>(function), LLVMTypeOf(scratch(DType::U8).ref));
  return {this,
          LLVMBuildCall2(builder_, LLVMFunctionType(real, parameters.data(), 2, 0), callee,
                         arguments.data(), 2, ""),
          DType::F64};
}

Val KernelBuilder::integer(int64_t value, DType dtype) {
  return {this, LLVMConstInt(type(dtype, 1), value, 1), dtype};
}

Val KernelBuilder::number(double value, DType dtype) {
  dtype = arithmetic_type(dtype);
  if (!is_float(dtype)) return integer(static_cast<int64_t>(value), dtype);
  return {this, LLVMConstReal(type(dtype, 1), value), dtype};
}

Val KernelBuilder::lane_numbers(int lanes, DType dtype) {
  std::vector<LLVMValueRef> numbers(lanes);
  for (int i = 0; i < lanes; ++i) numbers[i] = integer(i, dtype).ref;
  return {this, LLVMConstVector(numbers.data(), lanes), dtype, lanes};
}

void KernelBuilder::for_range(const Val& begin, const Val& end, int64_t step,
                              const std::function<void(Val)>& body) {
  if (const std::optional<int64_t> length = (end - begin).constant(); length && *length <= step) {
    if (*length > 0) body(begin);
    return;
  }
  // The test is at the bottom, so that the loop is one block with one branch.
  if_else(begin < end, [&] {
    const Var counter(begin);
    LLVMBasicBlockRef top = new_block();
    LLVMBuildBr(builder_, top);
    LLVMPositionBuilderAtEnd(builder_, top);
    const Val current = counter;
    body(current);
    counter.set(current + step);
    LLVMBasicBlockRef after = new_block();
    LLVMBuildCondBr(builder_, (counter < end).ref, top, after);
    LLVMPositionBuilderAtEnd(builder_, after);
  });
}

void KernelBuilder::while_loop(const std::function<Val()>& condition,
                               const std::function<void()>& body) {
  LLVMBasicBlockRef test = new_block();
  LLVMBasicBlockRef inside = new_block();
  LLVMBasicBlockRef after = new_block();
  LLVMBuildBr(builder_, test);
  LLVMPositionBuilderAtEnd(builder_, test);
  LLVMBuildCondBr(builder_, condition().ref, inside, after);
  LLVMPositionBuilderAtEnd(builder_, inside);
  body();
  LLVMBuildBr(builder_, test);
  LLVMPositionBuilderAtEnd(builder_, after);
}

void KernelBuilder::if_else(const Val& condition, const std::function<void()>& then,
                            const std::function<void()>& otherwise) {
  if (const std::optional<int64_t> known = condition.constant()) {
    if (const auto& taken = *known != 0 ? then : otherwise) taken();
    return;
  }
  const std::array branches{std::pair{new_block(), &then}, std::pair{new_block(), &otherwise}};
  LLVMBasicBlockRef after = new_block();
  LLVMBuildCondBr(builder_, condition.ref, branches[0].first, branches[1].first);
  for (const auto& [block, emit] : branches) {
    LLVMPositionBuilderAtEnd(builder_, block);
    if (*emit) (*emit)();
    LLVMBuildBr(builder_, after);
  }
  LLVMPositionBuilderAtEnd(builder_, after);
}

void KernelBuilder::if_rarely(const Val& condition, const std::function<void()>& then) {
  LLVMValueRef expected = intrinsic("llvm.expect", {type(DType::Bool, 1)},
                                    {condition.ref, integer(0, DType::Bool).ref});
  if_else({this, expected, DType::Bool}, then);
}

void KernelBuilder::return_if(const Val& condition, int status) {
  LLVMBasicBlockRef leave = new_block();
  LLVMBasicBlockRef proceed = new_block();
  LLVMBuildCondBr(builder_, condition.ref, leave, proceed);
  LLVMPositionBuilderAtEnd(builder_, leave);
  LLVMBuildRet(builder_, integer(status, DType::I32).ref);
  LLVMPositionBuilderAtEnd(builder_, proceed);
}

}  // namespace tenon
