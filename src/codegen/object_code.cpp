#include "codegen/object_code.h"

#include <llvm-c/Analysis.h>
#include <llvm-c/BitWriter.h>
#include <llvm-c/Core.h>
#include <llvm-c/TargetMachine.h>
#include <llvm-c/Transforms/PassBuilder.h>

#define XXH_INLINE_ALL
#include <xxhash.h>

#include <mutex>

#include "support/error.h"

namespace tenon {
namespace {

template <class T>
using Owned = std::unique_ptr<T, void (*)(T*)>;

void initialise_llvm() {
  static std::once_flag once;
  std::call_once(once, [] {
    LLVMInitializeX86TargetInfo();
    LLVMInitializeX86Target();
    LLVMInitializeX86TargetMC();
    LLVMInitializeX86AsmPrinter();
    LLVMInitializeAArch64TargetInfo();
    LLVMInitializeAArch64Target();
    LLVMInitializeAArch64TargetMC();
    LLVMInitializeAArch64AsmPrinter();
    LLVMInitializeNVPTXTargetInfo();
    LLVMInitializeNVPTXTarget();
    LLVMInitializeNVPTXTargetMC();
    LLVMInitializeNVPTXAsmPrinter();
  });
}

/// Raises LLVM's message if its call failed.
template <class Call>
void checked(Call call) {
  char* message = nullptr;
  const bool failed = call(&message) != 0;
  const Owned<char> owner(message, LLVMDisposeMessage);
  if (failed) throw InternalError(message);
}

Owned<LLVMOpaqueTargetMachine> make_machine(const Toolchain& toolchain) {
  const std::string& triple = toolchain.triple;
  initialise_llvm();
  LLVMTargetRef backend = nullptr;
  checked(
      [&](char** message) { return LLVMGetTargetFromTriple(triple.c_str(), &backend, message); });
  return {LLVMCreateTargetMachine(backend, triple.c_str(), toolchain.processor.c_str(),
                                  toolchain.features.c_str(), LLVMCodeGenLevelDefault, LLVMRelocPIC,
                                  LLVMCodeModelSmall),
          LLVMDisposeTargetMachine};
}

void name_after(const std::string& symbol, LLVMModuleRef module) {
  LLVMSetValueName2(LLVMGetNamedFunction(module, "kernel"), symbol.data(), symbol.size());
  for (LLVMValueRef variable = LLVMGetFirstGlobal(module); variable != nullptr;
       variable = LLVMGetNextGlobal(variable)) {
    std::size_t length = 0;
    const std::string name = symbol + "_" + LLVMGetValueName2(variable, &length);
    LLVMSetValueName2(variable, name.data(), name.size());
  }
}

}  // namespace

std::string fingerprint(const KernelModule& module, const Toolchain& toolchain) {
  const Owned<LLVMOpaqueMemoryBuffer> bitcode(LLVMWriteBitcodeToMemoryBuffer(module.module),
                                              LLVMDisposeMemoryBuffer);
  const std::string machine = toolchain.triple + toolchain.processor + toolchain.features;
  const XXH128_hash_t hash =
      XXH3_128bits_withSeed(LLVMGetBufferStart(bitcode.get()), LLVMGetBufferSize(bitcode.get()),
                            XXH3_64bits(machine.data(), machine.size()));
  return fmt::format("{:016x}{:016x}", hash.high64, hash.low64);
}

int64_t instruction_count(const KernelModule& module) {
  int64_t count = 0;
  LLVMValueRef kernel = LLVMGetNamedFunction(module.module, "kernel");
  for (auto* block = LLVMGetFirstBasicBlock(kernel); block != nullptr;
       block = LLVMGetNextBasicBlock(block)) {
    for (auto* each = LLVMGetFirstInstruction(block); each != nullptr;
         each = LLVMGetNextInstruction(each))
      ++count;
  }
  return count;
}

ObjectFile compile_module(const KernelModule& module, const Toolchain& toolchain,
                          const std::string& symbol) {
  const Owned<LLVMOpaqueTargetMachine> llvm_machine = make_machine(toolchain);
  const Owned<LLVMOpaqueTargetData> layout(LLVMCreateTargetDataLayout(llvm_machine.get()),
                                           LLVMDisposeTargetData);
  LLVMSetTarget(module.module, toolchain.triple.c_str());
  LLVMSetModuleDataLayout(module.module, layout.get());
  name_after(symbol, module.module);
  checked([&](char** message) {
    return LLVMVerifyModule(module.module, LLVMReturnStatusAction, message);
  });

  const Owned<LLVMOpaquePassBuilderOptions> options(LLVMCreatePassBuilderOptions(),
                                                    LLVMDisposePassBuilderOptions);
  const std::string passes = fmt::format("function({})", toolchain.passes);
  ensure(LLVMRunPasses(module.module, passes.c_str(), llvm_machine.get(), options.get()) == nullptr,
         "LLVM refused its passes");

  LLVMMemoryBufferRef buffer = nullptr;
  checked([&](char** message) {
    return LLVMTargetMachineEmitToMemoryBuffer(
        llvm_machine.get(), module.module, toolchain.emits_text ? LLVMAssemblyFile : LLVMObjectFile,
        message, &buffer);
  });
  const Owned<LLVMOpaqueMemoryBuffer> object(buffer, LLVMDisposeMemoryBuffer);
  return {symbol, {LLVMGetBufferStart(buffer), LLVMGetBufferSize(buffer)}};
}

}  // namespace tenon
