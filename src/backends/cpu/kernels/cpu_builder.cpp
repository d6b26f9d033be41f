#include "backends/cpu/kernels/cpu_builder.h"

#include <llvm-c/Core.h>

#include <array>

#include "support/text.h"

namespace tenon {
namespace {

/// The fields of KernelArgs.
enum Table : std::uint8_t { OperandTable, SizeTable, FunctionTable, TableCount };

LLVMTypeRef signature(LLVMContextRef context) {
  LLVMTypeRef pointer = LLVMPointerTypeInContext(context, 0);
  LLVMTypeRef tile = LLVMInt64TypeInContext(context);
  std::array parameters{pointer, pointer, tile, tile};
  return LLVMFunctionType(LLVMInt32TypeInContext(context), parameters.data(), parameters.size(), 0);
}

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
}

LLVMValueRef unaligned(KernelBuilder& b) { return b.integer(1, DType::I32).ref; }

LLVMValueRef lanes_in(const Mask& mask, const Val& like) {
  return splat(mask.value_or(like.builder->integer(1, DType::Bool)), like.lanes).ref;
}

/// Empty assembly, which takes the value and gives it back in a register of the class it names.
LLVMValueRef through_register(KernelBuilder& b, LLVMValueRef value, std::string_view constraints) {
  LLVMTypeRef type = LLVMTypeOf(value);
  LLVMTypeRef identity = LLVMFunctionType(type, &type, 1, 0);
  LLVMValueRef nothing = LLVMGetInlineAsm(identity, "", 0, constraints.data(), constraints.size(),
                                          1, 0, LLVMInlineAsmDialectATT, 0);
  return LLVMBuildCall2(b.llvm(), identity, nothing, &value, 1, "");
}

}  // namespace

CpuBuilder::CpuBuilder(const Machine& machine) : KernelBuilder(machine, signature, 0) {
  add_attributes(function(), context(), machine);
}

KernelModule CpuBuilder::finish() {
  leave(0);
  return module();
}

void CpuBuilder::leave(int status) { LLVMBuildRet(llvm(), integer(status, DType::I32).ref); }

LLVMValueRef CpuBuilder::table_entry(int table, int64_t index, LLVMTypeRef type) {
  return once_in_entry(index * TableCount + table, [&] {
    const Ptr args{this, LLVMGetParam(function(), 0), DType::I64};
    const Ptr start{this, LLVMBuildLoad2(llvm(), LLVMTypeOf(args.ref), (args + table).ref, ""),
                    DType::I64};
    return LLVMBuildLoad2(llvm(), type, (start + index).ref, "");
  });
}

Val CpuBuilder::begin() { return {this, LLVMGetParam(function(), 2)}; }
Val CpuBuilder::end() { return {this, LLVMGetParam(function(), 3)}; }
Ptr CpuBuilder::scratch(DType dtype) { return {this, LLVMGetParam(function(), 1), dtype}; }

Ptr CpuBuilder::operand(int slot, DType dtype) {
  if (slot == scratch_slot) return scratch(dtype);
  return {this, table_entry(OperandTable, slot, LLVMTypeOf(scratch(dtype).ref)), dtype};
}

Val CpuBuilder::size_argument(int64_t index) {
  return {this, table_entry(SizeTable, index, type(DType::I64, 1))};
}

Val CpuBuilder::call_table(MathFunction function, const Val& x, const Val& y) {
  LLVMTypeRef real = type(DType::F64, 1);
  std::array parameters{real, real};
  std::array arguments{x.ref, y.ref};
  LLVMValueRef callee =
      table_entry(FunctionTable, static_cast<int>(function), LLVMTypeOf(scratch(DType::U8).ref));
  return {this,
          LLVMBuildCall2(llvm(), LLVMFunctionType(real, parameters.data(), 2, 0), callee,
                         arguments.data(), 2, ""),
          DType::F64};
}

LLVMValueRef CpuBuilder::load_bits(const Ptr& from, int lanes, const Mask& mask) {
  LLVMTypeRef bits = type(stored_type(from.dtype), lanes);
  if (mask) {
    return intrinsic("llvm.masked.load", {bits, LLVMTypeOf(from.ref)},
                     {from.ref, unaligned(*this), mask->ref, LLVMConstNull(bits)});
  }
  LLVMValueRef raw = LLVMBuildLoad2(llvm(), bits, from.ref, "");
  LLVMSetAlignment(raw, 1);
  return raw;
}

void CpuBuilder::store_bits(const Ptr& to, const Val& bits, const Mask& mask) {
  if (mask) {
    intrinsic("llvm.masked.store", {LLVMTypeOf(bits.ref), LLVMTypeOf(to.ref)},
              {bits.ref, to.ref, unaligned(*this), mask->ref});
  } else {
    LLVMSetAlignment(LLVMBuildStore(llvm(), bits.ref, to.ref), 1);
  }
}

LLVMValueRef CpuBuilder::gather_bits(const Ptr& from, const Val& offsets, const Mask& mask) {
  LLVMTypeRef bits = type(stored_type(from.dtype), offsets.lanes);
  LLVMValueRef addresses = (from + offsets).ref;
  return intrinsic("llvm.masked.gather", {bits, LLVMTypeOf(addresses)},
                   {addresses, unaligned(*this), lanes_in(mask, offsets), LLVMConstNull(bits)});
}

void CpuBuilder::scatter_bits(const Ptr& to, const Val& offsets, const Val& bits,
                              const Mask& mask) {
  LLVMValueRef addresses = (to + offsets).ref;
  intrinsic("llvm.masked.scatter", {LLVMTypeOf(bits.ref), LLVMTypeOf(addresses)},
            {bits.ref, addresses, unaligned(*this), lanes_in(mask, offsets)});
}

Ptr opaque(const Ptr& pointer) {
  return {pointer.builder, through_register(*pointer.builder, pointer.ref, "=r,0"), pointer.dtype};
}

Val opaque(const Val& vector) {
  const bool is_arm = vector.builder->machine().architecture == "aarch64";
  return {vector.builder, through_register(*vector.builder, vector.ref, is_arm ? "=w,0" : "=v,0"),
          vector.dtype, vector.lanes};
}

Val look_up_bytes(std::span<const int64_t> table, const Val& positions) {
  KernelBuilder& b = *positions.builder;
  Val bytes = regrouped(positions, DType::U8);
  // On x86, each 16 bytes of a vector have a table of their own.
  std::vector<LLVMValueRef> entries(bytes.lanes);
  for (std::size_t i = 0; i < entries.size(); ++i)
    entries[i] = b.integer(table[i % table.size()], DType::U8).ref;
  const std::vector operands{LLVMConstVector(entries.data(), entries.size()), bytes.ref};
  if (b.machine().architecture == "aarch64") {
    bytes.ref = b.intrinsic("llvm.aarch64.neon.tbl1", {LLVMTypeOf(bytes.ref)}, operands);
  } else {
    bytes.ref = b.intrinsic(
        b.machine().has("avx512f") ? "llvm.x86.avx512.pshuf.b.512" : "llvm.x86.avx2.pshuf.b", {},
        operands);
  }
  return regrouped(bytes, positions.dtype);
}

Toolchain cpu_toolchain(const Machine& machine) {
  // Kernels arrive vectorised, unrolled and hoisted, so they need only tidying up.
  return {.triple = machine.architecture + "-unknown-linux-gnu",
          .processor = "generic",
          .passes =
              "lower-expect,sroa,early-cse,instsimplify,simplifycfg,loop-mssa(licm),"
              "early-cse,dce",
          .link = link_objects};
}

}  // namespace tenon
