// The last steps of code generation: LLVM IR to object files, and object files to one blob.
#pragma once

#include "codegen/kernel_builder.h"
#include "codegen/kernel_call.h"

namespace tenon {

struct ObjectFile {
  std::string symbol;
  std::string bytes;
};

/// A name that two modules share exactly if they hold the same code for the same CPU.
std::string fingerprint(const KernelModule& module, const Machine& machine);

/// Exports the kernel as `symbol`. Safe to call from several threads, on different modules.
ObjectFile compile_module(const KernelModule& module, const Machine& machine,
                          const std::string& symbol);

/// The blob runs at any page-aligned address. Fails if any symbol is undefined.
Code link_objects(std::span<const std::shared_ptr<const ObjectFile>> objects);

}  // namespace tenon
