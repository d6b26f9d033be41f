// The last steps of code generation: LLVM IR to object files, and object files to one blob.
#pragma once

#include "codegen/kernel_builder.h"
#include "codegen/kernel_call.h"

namespace tenon {

struct ObjectFile {
  std::string symbol;
  std::string bytes;
};

using SharedObject = std::shared_ptr<const ObjectFile>;

/// How LLVM compiles for one machine.
struct Toolchain {
  std::string triple;
  std::string processor;
  std::string features;
  /// Function passes, in LLVM's notation.
  std::string passes;
  /// Whether the code is assembly text, which the machine's driver compiles.
  bool emits_text = false;
  Code (*link)(std::span<const SharedObject> objects) = nullptr;
};

/// Hexadecimal digits that two modules share exactly if they compile to the same code.
std::string fingerprint(const KernelModule& module, const Toolchain& toolchain);
int64_t instruction_count(const KernelModule& module);

/// Exports the kernel as `symbol`, with which the names of its variables start too. Safe to call
/// from several threads, on different modules.
ObjectFile compile_module(const KernelModule& module, const Toolchain& toolchain,
                          const std::string& symbol);

/// The blob runs at any page-aligned address. Fails if any symbol is undefined.
Code link_objects(std::span<const SharedObject> objects);

}  // namespace tenon
