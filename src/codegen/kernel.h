// From a node to a kernel, and from kernels to one blob of position-independent code.
#pragma once

#include "codegen/cpu_target.h"
#include "tenon/ir/graph.h"

namespace tenon {

/// What the runtime needs to call a kernel. Its operands are the node's inputs and then its result.
struct KernelCall {
  std::size_t kernel = 0;  ///< its number in the code generator
  std::vector<Size> sizes;
  Size tiles;
  /// Roughly the scalar operations that it does, to decide whether threads are worth waking.
  Size work;
  Size scratch_bytes;
  std::vector<std::string> errors;
  /// For the report: "matmul", "elementwise" and so on.
  std::string kind;
  Size flops;
};

struct Code {
  std::vector<std::byte> bytes;
  std::vector<int64_t> entry_points;  ///< by kernel
};

/// Equal kernels are compiled once, also across the compiles of one process.
class CodeGenerator {
 public:
  explicit CodeGenerator(CpuTarget target);
  CodeGenerator(const CodeGenerator&) = delete;
  CodeGenerator& operator=(const CodeGenerator&) = delete;
  ~CodeGenerator();

  /// `layouts` are those of the node's inputs and result. Their offsets are left to the caller.
  KernelCall add(const Node& node, std::vector<Layout> layouts);
  /// Compiles the kernels in parallel, and links them.
  Code finish();

 private:
  struct Pending;

  CpuTarget target_;
  std::vector<Pending> kernels_;
  std::map<std::string, std::size_t> numbers_;
};

}  // namespace tenon
