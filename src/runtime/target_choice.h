// Finds the target of a file that suits this machine best.
#pragma once

#include "format/file.h"

namespace tenon {

struct TargetChoice {
  const TargetSections* target;
  Location location;
  /// Why it cannot run here, if it cannot.
  std::string incompatibility;
};

/// A GPU comes before the CPU, and then more features before fewer. If no target runs here, it is
/// the one that comes closest. NVIDIA's driver is opened only if some target is for it.
TargetChoice choose_target(std::span<const TargetSections> targets);

}  // namespace tenon
