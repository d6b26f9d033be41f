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

// Kernels arrive vectorised, unrolled and hoisted, so they need only tidying up.
constexpr const char* passes =
    "function(lower-expect,sroa,early-cse,instsimplify,simplifycfg,loop-mssa(licm),early-cse,dce)";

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

Owned<LLVMOpaqueTargetMachine> make_machine(const std::string& triple) {
  initialise_llvm();
  LLVMTargetRef backend = nullptr;
  checked(
      [&](char** message) { return LLVMGetTargetFromTriple(triple.c_str(), &backend, message); });
  return {LLVMCreateTargetMachine(backend, triple.c_str(), "generic", "", LLVMCodeGenLevelDefault,
                                  LLVMRelocPIC, LLVMCodeModelSmall),
          LLVMDisposeTargetMachine};
}

}  // namespace

std::string fingerprint(const KernelModule& module, const Machine& machine) {
  const Owned<LLVMOpaqueMemoryBuffer> bitcode(LLVMWriteBitcodeToMemoryBuffer(module.module),
                                              LLVMDisposeMemoryBuffer);
  const XXH128_hash_t hash =
      XXH3_128bits(LLVMGetBufferStart(bitcode.get()), LLVMGetBufferSize(bitcode.get()));
  return fmt::format("{}_{:016x}{:016x}", machine.architecture, hash.high64, hash.low64);
}

ObjectFile compile_module(const KernelModule& module, const Machine& machine,
                          const std::string& symbol) {
  const std::string triple = machine.architecture + "-unknown-linux-gnu";
  const Owned<LLVMOpaqueTargetMachine> llvm_machine = make_machine(triple);
  const Owned<LLVMOpaqueTargetData> layout(LLVMCreateTargetDataLayout(llvm_machine.get()),
                                           LLVMDisposeTargetData);
  LLVMSetTarget(module.module, triple.c_str());
  LLVMSetModuleDataLayout(module.module, layout.get());
  LLVMSetValueName2(LLVMGetNamedFunction(module.module, "kernel"), symbol.data(), symbol.size());
  checked([&](char** message) {
    return LLVMVerifyModule(module.module, LLVMReturnStatusAction, message);
  });

  const Owned<LLVMOpaquePassBuilderOptions> options(LLVMCreatePassBuilderOptions(),
                                                    LLVMDisposePassBuilderOptions);
  ensure(LLVMRunPasses(module.module, passes, llvm_machine.get(), options.get()) == nullptr,
         "LLVM refused its passes");

  LLVMMemoryBufferRef buffer = nullptr;
  checked([&](char** message) {
    return LLVMTargetMachineEmitToMemoryBuffer(llvm_machine.get(), module.module, LLVMObjectFile,
                                               message, &buffer);
  });
  const Owned<LLVMOpaqueMemoryBuffer> object(buffer, LLVMDisposeMemoryBuffer);
  return {symbol, {LLVMGetBufferStart(buffer), LLVMGetBufferSize(buffer)}};
}

}  // namespace tenon
