// The kernels of one file. Equal ones are compiled once, also across the compiles of one process.
#pragma once

#include "codegen/object_code.h"

namespace tenon {

class KernelSet {
 public:
  explicit KernelSet(Toolchain toolchain) : toolchain_(std::move(toolchain)) {}

  /// Returns the kernel's number. `kind` starts its symbol, which profilers show.
  std::size_t add(const KernelModule& module, const std::string& kind);
  const std::string& symbol(std::size_t kernel) const { return kernels_[kernel].symbol; }
  /// Compiles the kernels in parallel, and links them.
  Code finish();

 private:
  struct Pending {
    std::string symbol;
    KernelModule module;
    SharedObject object;
    int64_t instructions;
  };

  Toolchain toolchain_;
  std::vector<Pending> kernels_;
  std::map<std::string, std::size_t> numbers_;
};

}  // namespace tenon
