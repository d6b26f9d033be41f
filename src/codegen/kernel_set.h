// The kernels of one file. Equal ones are compiled once, also across the compiles of one process.
#pragma once

#include "codegen/object_code.h"

namespace tenon {

class KernelSet {
 public:
  explicit KernelSet(const Machine& machine) : machine_(machine) {}

  /// Returns the kernel's number.
  std::size_t add(const KernelModule& module);
  /// Compiles the kernels in parallel, and links them.
  Code finish();

 private:
  struct Pending {
    std::string symbol;
    KernelModule module;
    std::shared_ptr<const ObjectFile> object;
  };

  const Machine& machine_;
  std::vector<Pending> kernels_;
  std::map<std::string, std::size_t> numbers_;
};

}  // namespace tenon
