// The function of a GPU kernel: its record, its threads and their shared memory.
#include "backends/cuda/kernels/gpu_builder.h"

#include <llvm-c/Core.h>

#include <array>

#include "codegen/math_f64.h"
#include "format/cuda_abi.h"
#include "support/error.h"
#include "support/text.h"

namespace tenon {
namespace {

// LLVM's numbers for PTX's state spaces.
constexpr unsigned global_space = 1;
constexpr unsigned shared_space = 3;

constexpr unsigned line_bytes = 128;
constexpr int64_t word_bytes = 8;
constexpr int64_t first_operand_word = sizeof(KernelRecord) / word_bytes;

LLVMTypeRef signature(LLVMContextRef context) {
  LLVMTypeRef record = LLVMInt64TypeInContext(context);
  return LLVMFunctionType(LLVMVoidTypeInContext(context), &record, 1, 0);
}

/// The class of register that holds the type, as inline PTX names it.
char constraint_for(LLVMTypeRef type) {
  if (LLVMGetTypeKind(type) == LLVMFloatTypeKind) return 'f';
  if (LLVMGetTypeKind(type) == LLVMDoubleTypeKind) return 'd';
  return LLVMGetIntTypeWidth(type) == 32 ? 'r' : 'l';
}

}  // namespace

std::string register_list(int first, int count) {
  std::string text;
  for (int i = first; i < first + count; ++i)
    text += fmt::format("{}${}", i > first ? ", " : "", i);
  return "{" + text + "}";
}

GpuBuilder::GpuBuilder(const CudaTarget& gpu, Ints alignments)
    : KernelBuilder(gpu, signature, global_space), gpu_(gpu), alignments_(std::move(alignments)) {
  LLVMAddAttributeAtIndex(function(), LLVMAttributeFunctionIndex, attribute("convergent"));
}

Val GpuBuilder::special_register(const char* name) {
  LLVMValueRef value = intrinsic(fmt::format("llvm.nvvm.read.ptx.sreg.{}.x", name), {}, {});
  return convert({this, value, DType::U32}, DType::I64);
}

// The mask tells LLVM the range, so that it narrows the arithmetic.
Val GpuBuilder::thread() {
  return (thread_in_tile_ ? *thread_in_tile_ : special_register("tid")) & (threads_ - 1);
}
Val GpuBuilder::blocks() { return special_register("nctaid"); }
Val GpuBuilder::begin() { return special_register("ctaid"); }

void GpuBuilder::for_each_tile(const std::function<void(Val)>& body) {
  const Var tile(begin());
  while_loop([&] { return tile < end(); },
             [&] {
               const Val current = tile;
               // Where registers are short, nothing that follows from the thread's number is kept
               // from tile to tile. LLVM cannot hoist what depends on this instruction.
               if (resident_blocks_)
                 thread_in_tile_ =
                     convert(instruction("mov.u32 $0, %tid.x;", {DType::U32})[0], DType::I64);
               body(current);
               thread_in_tile_.reset();
               tile.set(current + blocks());
             });
}

Ptr GpuBuilder::global_at(const Val& address, DType dtype) {
  LLVMTypeRef pointer = LLVMPointerTypeInContext(context(), global_space);
  return {this, LLVMBuildIntToPtr(llvm(), address.ref, pointer, ""), dtype};
}

Val GpuBuilder::record_word(int64_t index) {
  return load(global_at({this, LLVMGetParam(function(), 0)}, DType::I64) + index);
}

Val GpuBuilder::end() {
  constexpr int64_t word = offsetof(KernelRecord, tiles) / word_bytes;
  return {this, once_in_entry(word, [&] { return record_word(word).ref; })};
}

Ptr GpuBuilder::operand(int slot, DType dtype) {
  const int64_t word = first_operand_word + slot;
  return {this, once_in_entry(word, [&] { return global_at(record_word(word), dtype).ref; }), dtype,
          alignments_.at(slot)};
}

Val GpuBuilder::size_argument(int64_t index) {
  const int64_t word = first_operand_word + std::ssize(alignments_) + index;
  return {this, once_in_entry(word, [&] { return record_word(word).ref; })};
}

void GpuBuilder::leave(int status) {
  const Val address = record_word(offsetof(KernelRecord, status) / word_bytes);
  store(global_at(address, DType::I32), integer(status, DType::I32));
  LLVMBuildRetVoid(llvm());
}

Ptr GpuBuilder::scratch(DType dtype) {
  if (shared_ == nullptr) {
    shared_ = LLVMAddGlobalInAddressSpace(module().module, LLVMArrayType2(type(DType::U8, 1), 0),
                                          "shared", shared_space);
    LLVMSetAlignment(shared_, line_bytes);
  }
  return {this, shared_, dtype, chunk_bytes};
}

Ptr GpuBuilder::shared(int64_t bytes, DType dtype) {
  ensure(bytes <= max_shared_bytes, "a kernel needs too much shared memory");
  shared_bytes_ = std::max(shared_bytes_, static_cast<int>(bytes));
  return scratch(dtype);
}

void GpuBuilder::barrier() { intrinsic("llvm.nvvm.barrier0", {}, {}); }

Val GpuBuilder::call_table(MathFunction function, const Val& x, const Val& y) {
  return emit_in_f64(function, x, y);
}

std::vector<Val> GpuBuilder::instruction(const std::string& text, const std::vector<DType>& results,
                                         const std::vector<LLVMValueRef>& arguments) {
  std::string constraints;
  std::vector<LLVMTypeRef> result_types;
  for (const DType dtype : results)
    constraints += fmt::format("={},", constraint_for(result_types.emplace_back(type(dtype, 1))));
  std::vector<LLVMValueRef> values = arguments;
  std::vector<LLVMTypeRef> types;
  for (LLVMValueRef& value : values) {
    if (LLVMGetTypeKind(LLVMTypeOf(value)) == LLVMPointerTypeKind) {
      const bool is_shared = LLVMGetPointerAddressSpace(LLVMTypeOf(value)) == shared_space;
      value = LLVMBuildPtrToInt(llvm(), value, type(is_shared ? DType::U32 : DType::U64, 1), "");
    }
    constraints += fmt::format("{},", constraint_for(types.emplace_back(LLVMTypeOf(value))));
  }
  constraints += "~{memory}";

  LLVMTypeRef returned = results.empty() ? LLVMVoidTypeInContext(context()) : result_types[0];
  if (results.size() > 1)
    returned = LLVMStructTypeInContext(context(), result_types.data(), result_types.size(), 0);
  LLVMTypeRef callee_type = LLVMFunctionType(returned, types.data(), types.size(), 0);
  LLVMValueRef callee =
      LLVMGetInlineAsm(callee_type, text.data(), text.size(), constraints.data(),
                       constraints.size(), /*HasSideEffects=*/1, 0, LLVMInlineAsmDialectATT, 0);
  LLVMValueRef call = LLVMBuildCall2(llvm(), callee_type, callee, values.data(), values.size(), "");
  LLVMAddCallSiteAttribute(call, LLVMAttributeFunctionIndex, attribute("convergent"));

  std::vector<Val> outputs;
  outputs.reserve(results.size());
  for (unsigned i = 0; i < results.size(); ++i) {
    outputs.push_back({this,
                       results.size() == 1 ? call : LLVMBuildExtractValue(llvm(), call, i, ""),
                       results[i]});
  }
  return outputs;
}

KernelModule GpuBuilder::finish() {
  LLVMBuildRetVoid(llvm());
  const auto annotate = [&](std::string_view key, int value) {
    std::array fields{LLVMValueAsMetadata(function()),
                      LLVMMDStringInContext2(context(), key.data(), key.size()),
                      LLVMValueAsMetadata(integer(value, DType::I32).ref)};
    LLVMAddNamedMetadataOperand(
        module().module, "nvvm.annotations",
        LLVMMetadataAsValue(context(),
                            LLVMMDNodeInContext2(context(), fields.data(), fields.size())));
  };
  annotate("kernel", 1);
  annotate("maxntidx", threads_);
  if (resident_blocks_) annotate("minctasm", *resident_blocks_);
  return module();
}

}  // namespace tenon
