// Loads and stores, with the conversions between memory and register types.
#include <llvm-c/Core.h>

#include "codegen/kernel_builder.h"

namespace tenon {
namespace {

Val from_memory(const Ptr& from, LLVMValueRef raw, int lanes) {
  if (from.dtype == DType::Bool) return !equal(Val{from.builder, raw, DType::U8, lanes}, 0);
  if (half_floats.contains(from.dtype))
    return widen({from.builder, raw, DType::U16, lanes}, from.dtype);
  return {from.builder, raw, from.dtype, lanes};
}

LLVMValueRef to_memory(const Ptr& to, const Val& value) {
  if (to.dtype == DType::Bool) return convert(value, DType::U8).ref;
  return half_floats.contains(to.dtype) ? narrow(value, to.dtype).ref : value.ref;
}

LLVMValueRef unaligned(KernelBuilder& b) { return b.integer(1, DType::I32).ref; }

LLVMValueRef lanes_in(const Mask& mask, const Val& like) {
  return splat(mask.value_or(like.builder->integer(1, DType::Bool)), like.lanes).ref;
}

}  // namespace

Ptr operator+(const Ptr& pointer, const Val& offset) {
  KernelBuilder& b = *pointer.builder;
  // A constant goes on last, where it is part of the instruction and needs no register.
  if (offset.lanes == 1 && offset.dtype == DType::I64 &&
      LLVMGetInstructionOpcode(offset.ref) == LLVMAdd) {
    const Val last{&b, LLVMGetOperand(offset.ref, 1)};
    if (last.constant()) return pointer + Val{&b, LLVMGetOperand(offset.ref, 0)} + last;
  }
  LLVMValueRef index = offset.ref;
  return {&b, LLVMBuildGEP2(b.llvm(), b.memory_type(pointer.dtype, 1), pointer.ref, &index, 1, ""),
          pointer.dtype};
}

Val load(const Ptr& from, int lanes, const Mask& mask) {
  KernelBuilder& b = *from.builder;
  LLVMTypeRef type = b.memory_type(from.dtype, lanes);
  if (mask) {
    return from_memory(from,
                       b.intrinsic("llvm.masked.load", {type, LLVMTypeOf(from.ref)},
                                   {from.ref, unaligned(b), mask->ref, LLVMConstNull(type)}),
                       lanes);
  }
  LLVMValueRef raw = LLVMBuildLoad2(b.llvm(), type, from.ref, "");
  LLVMSetAlignment(raw, 1);
  return from_memory(from, raw, lanes);
}

void store(const Ptr& to, const Val& value, const Mask& mask) {
  KernelBuilder& b = *to.builder;
  LLVMValueRef raw = to_memory(to, value);
  if (mask) {
    b.intrinsic("llvm.masked.store", {LLVMTypeOf(raw), LLVMTypeOf(to.ref)},
                {raw, to.ref, unaligned(b), mask->ref});
  } else {
    LLVMSetAlignment(LLVMBuildStore(b.llvm(), raw, to.ref), 1);
  }
}

Val gather(const Ptr& from, const Val& offsets, const Mask& mask) {
  KernelBuilder& b = *from.builder;
  LLVMTypeRef type = b.memory_type(from.dtype, offsets.lanes);
  LLVMValueRef addresses = (from + offsets).ref;
  return from_memory(
      from,
      b.intrinsic("llvm.masked.gather", {type, LLVMTypeOf(addresses)},
                  {addresses, unaligned(b), lanes_in(mask, offsets), LLVMConstNull(type)}),
      offsets.lanes);
}

void scatter(const Ptr& to, const Val& offsets, const Val& value, const Mask& mask) {
  KernelBuilder& b = *to.builder;
  LLVMValueRef raw = to_memory(to, value);
  LLVMValueRef addresses = (to + offsets).ref;
  b.intrinsic("llvm.masked.scatter", {LLVMTypeOf(raw), LLVMTypeOf(addresses)},
              {raw, addresses, unaligned(b), lanes_in(mask, offsets)});
}

void prefetch(const Ptr& address, CacheLevel level) {
  KernelBuilder& b = *address.builder;
  const auto flag = [&](int value) { return b.integer(value, DType::I32).ref; };
  constexpr int for_reading = 0;
  constexpr int as_data = 1;
  b.intrinsic("llvm.prefetch", {LLVMTypeOf(address.ref)},
              {address.ref, flag(for_reading), flag(static_cast<int>(level)), flag(as_data)});
}

}  // namespace tenon
