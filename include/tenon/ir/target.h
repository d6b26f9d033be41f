// What general passes and rules may know of the machine that a graph is compiled for. Only its back
// end knows more.
#pragma once

#include <string>

#include "tenon/support/dtype.h"

namespace tenon {

class Node;

class Target {
 public:
  virtual ~Target() = default;

  /// The family of machines: "cpu" or "cuda".
  virtual std::string kind() const = 0;
  /// Whether one step converts `from` to `to`.
  virtual bool has_cast(DType from, DType to) const = 0;
  /// Whether the back end computes the node as it is. If not, its decomposition takes its place.
  virtual bool takes_whole(const Node& /*node*/) const { return false; }
  /// Whether its kernels work in memory that the host cannot read.
  virtual bool has_own_memory() const { return false; }
  /// How many kernels are worth running side by side.
  virtual int streams() const { return 1; }
};

}  // namespace tenon
