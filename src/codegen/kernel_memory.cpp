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

Val to_memory(const Ptr& to, const Val& value) {
  if (to.dtype == DType::Bool) return convert(value, DType::U8);
  return half_floats.contains(to.dtype) ? narrow(value, to.dtype) : value;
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
  return {
      &b,
      LLVMBuildGEP2(b.llvm(), b.type(stored_type(pointer.dtype), 1), pointer.ref, &index, 1, ""),
      pointer.dtype};
}

Val load(const Ptr& from, int lanes, const Mask& mask) {
  return from_memory(from, from.builder->load_bits(from, lanes, mask), lanes);
}

void store(const Ptr& to, const Val& value, const Mask& mask) {
  to.builder->store_bits(to, to_memory(to, value), mask);
}

Val gather(const Ptr& from, const Val& offsets, const Mask& mask) {
  return from_memory(from, from.builder->gather_bits(from, offsets, mask), offsets.lanes);
}

bool can_load_permuted(const Ptr& from, int lanes) {
  const Machine& machine = from.builder->machine();
  const bool has_instruction = machine.has(lanes == 16 ? "avx512f" : "avx2");
  return has_instruction && lanes == machine.lanes() && lanes >= 8 && bytes_of(from.dtype) == 4;
}

Val load_permuted(const Ptr& from, const Val& distances) {
  KernelBuilder& b = *from.builder;
  const int lanes = distances.lanes;
  const Val picks = convert(distances, DType::I32);
  const Val is_needed = b.lane_numbers(lanes, DType::I32) <= lane(picks, b.integer(lanes - 1));
  const Val stretch = load(from.as(DType::I32), lanes, is_needed);
  const char* name = lanes == 16 ? "llvm.x86.avx512.permvar.si.512" : "llvm.x86.avx2.permd";
  return reinterpret({&b, b.intrinsic(name, {}, {stretch.ref, picks.ref}), DType::I32, lanes},
                     from.dtype);
}

Val gather_nearby(const Ptr& from, const Val& offsets) {
  KernelBuilder& b = *from.builder;
  const int lanes = offsets.lanes;
  if (!can_load_permuted(from, lanes)) return gather(from, offsets, {});
  const Val first = lane(offsets, b.integer(0));
  const Val distances = convert(offsets - first, DType::U64);
  const Val last = lane(distances, b.integer(lanes - 1));
  const Var result(splat(b.number(0, from.dtype), lanes));
  b.if_else((last < lanes) & !any_lane(last < distances),
            [&] { result.set(load_permuted(from + first, distances)); },
            [&] { result.set(gather(from, offsets, {})); });
  return result;
}

void scatter(const Ptr& to, const Val& offsets, const Val& value, const Mask& mask) {
  to.builder->scatter_bits(to, offsets, to_memory(to, value), mask);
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
