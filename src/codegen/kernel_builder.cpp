// The kernel function: its arguments, variables and control flow.
#include "codegen/kernel_builder.h"

#include <llvm-c/Core.h>

#include <algorithm>
#include <utility>

#include "support/error.h"

namespace tenon {
namespace {

constexpr int zero_alignment = 64;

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

KernelBuilder::KernelBuilder(const Machine& machine, LLVMTypeRef (*signature)(LLVMContextRef),
                             unsigned address_space)
    : machine_(machine), address_space_(address_space) {
  LLVMContextRef context = LLVMContextCreate();
  module_ = {{context, LLVMContextDispose}, LLVMModuleCreateWithNameInContext("kernel", context)};
  function_ = LLVMAddFunction(module_.module, "kernel", signature(context));
  LLVMAddAttributeAtIndex(function_, LLVMAttributeFunctionIndex, attribute("nounwind"));

  builder_ = LLVMCreateBuilderInContext(context);
  LLVMPositionBuilderAtEnd(builder_, new_block());
  LLVMBasicBlockRef body = new_block();
  LLVMBuildBr(builder_, body);
  LLVMPositionBuilderAtEnd(builder_, body);
}

KernelBuilder::~KernelBuilder() { LLVMDisposeBuilder(builder_); }

LLVMTypeRef KernelBuilder::type(DType dtype, int lanes) const {
  LLVMContextRef context = module_.context.get();
  LLVMTypeRef element =
      LLVMIntTypeInContext(context, dtype == DType::Bool ? 1 : 8 * bytes_of(dtype));
  if (dtype == DType::F16) element = LLVMHalfTypeInContext(context);
  if (dtype == DType::F32) element = LLVMFloatTypeInContext(context);
  if (dtype == DType::F64) element = LLVMDoubleTypeInContext(context);
  return lanes == 1 ? element : LLVMVectorType(element, lanes);
}

LLVMBasicBlockRef KernelBuilder::new_block() const {
  return LLVMAppendBasicBlockInContext(module_.context.get(), function_, "");
}

LLVMValueRef KernelBuilder::in_block(LLVMBasicBlockRef block,
                                     const std::function<LLVMValueRef()>& make) {
  LLVMBasicBlockRef here = LLVMGetInsertBlock(builder_);
  LLVMPositionBuilderBefore(builder_, LLVMGetLastInstruction(block));
  LLVMValueRef made = make();
  LLVMPositionBuilderAtEnd(builder_, here);
  return made;
}

LLVMValueRef KernelBuilder::in_entry(const std::function<LLVMValueRef()>& make) {
  return in_block(LLVMGetEntryBasicBlock(function_), make);
}

LLVMValueRef KernelBuilder::once_in_entry(int64_t key, const std::function<LLVMValueRef()>& make) {
  LLVMValueRef& value = arguments_.by_key[key];
  if (value == nullptr)
    value = arguments_.block != nullptr ? in_block(arguments_.block, make) : in_entry(make);
  return value;
}

void KernelBuilder::with_arguments_reloaded(const std::function<void()>& body) {
  Arguments outer = std::exchange(arguments_, {LLVMGetInsertBlock(builder_)});
  LLVMBasicBlockRef next = new_block();
  LLVMBuildBr(builder_, next);
  LLVMPositionBuilderAtEnd(builder_, next);
  body();
  arguments_ = std::move(outer);
}

LLVMAttributeRef KernelBuilder::attribute(std::string_view name) const {
  return LLVMCreateEnumAttribute(context(),
                                 LLVMGetEnumAttributeKindForName(name.data(), name.size()), 0);
}

LLVMValueRef KernelBuilder::intrinsic(std::string_view name, std::vector<LLVMTypeRef> overloads,
                                      std::vector<LLVMValueRef> arguments) {
  LLVMValueRef callee =
      LLVMGetIntrinsicDeclaration(module_.module, LLVMLookupIntrinsicID(name.data(), name.size()),
                                  overloads.data(), overloads.size());
  return LLVMBuildCall2(builder_, LLVMGlobalGetValueType(callee), callee, arguments.data(),
                        arguments.size(), "");
}

Val KernelBuilder::size(const Size& size) {
  if (size.is_constant()) return integer(size.constant());
  ensure(size.axes() == 0, "a kernel argument depends on a loop");
  // Sizes that differ by a constant share an argument, and the constant goes into the address.
  if (size.constant() != 0) return this->size(size - size.constant()) + integer(size.constant());
  const int64_t index = std::ranges::find(size_arguments_, size) - size_arguments_.begin();
  if (index == std::ssize(size_arguments_)) size_arguments_.push_back(size);
  return size_argument(index);
}

Ptr KernelBuilder::zeros(DType dtype, int64_t count) {
  const int64_t bytes = std::max<int64_t>(count * bytes_of(dtype), zero_alignment);
  LLVMValueRef& global = zeros_[bytes];
  if (global == nullptr) {
    LLVMTypeRef array = LLVMArrayType2(type(DType::U8, 1), bytes);
    global = LLVMAddGlobalInAddressSpace(module_.module, array, "zeros", address_space_);
    LLVMSetInitializer(global, LLVMConstNull(array));
    LLVMSetGlobalConstant(global, 1);
    LLVMSetLinkage(global, LLVMPrivateLinkage);
    LLVMSetAlignment(global, zero_alignment);
  }
  return {this, global, dtype, zero_alignment};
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
  LLVMBasicBlockRef failure = new_block();
  LLVMBasicBlockRef proceed = new_block();
  LLVMBuildCondBr(builder_, condition.ref, failure, proceed);
  LLVMPositionBuilderAtEnd(builder_, failure);
  leave(status);
  LLVMPositionBuilderAtEnd(builder_, proceed);
}

}  // namespace tenon
