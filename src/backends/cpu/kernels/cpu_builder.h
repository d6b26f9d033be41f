// The typed builder for a CPU kernel, which is a `KernelFunction` of format/abi.h.
#pragma once

#include "codegen/kernel_builder.h"
#include "codegen/object_code.h"

namespace tenon {

class CpuBuilder final : public KernelBuilder {
 public:
  explicit CpuBuilder(const Machine& machine);

  Val begin() override;
  Val end() override;
  Ptr scratch(DType dtype) override;
  Ptr operand(int slot, DType dtype) override;
  Val call_table(MathFunction function, const Val& x, const Val& y) override;
  KernelModule finish() override;

  LLVMValueRef load_bits(const Ptr& from, int lanes, const Mask& mask) override;
  void store_bits(const Ptr& to, const Val& bits, const Mask& mask) override;
  LLVMValueRef gather_bits(const Ptr& from, const Val& offsets, const Mask& mask) override;
  void scatter_bits(const Ptr& to, const Val& offsets, const Val& bits, const Mask& mask) override;

 private:
  Val size_argument(int64_t index) override;
  void leave(int status) override;
  LLVMValueRef table_entry(int table, int64_t index, LLVMTypeRef type);
};

/// The same address, of which the optimiser knows nothing.
Ptr opaque(const Ptr& pointer);
/// The same of a vector. No load that follows is moved ahead of what computes it.
Val opaque(const Val& vector);

/// Replaces each byte of a vector, which is below 16, with that entry of the table.
Val look_up_bytes(std::span<const int64_t> table, const Val& positions);

Toolchain cpu_toolchain(const Machine& machine);

}  // namespace tenon
