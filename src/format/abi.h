// How the runtime calls a generated kernel. This is part of the file format.
#pragma once

#include <cstdint>

namespace tenon {

/// A `MathFunction` in double precision. One of a single argument ignores the second.
using MathCall = double (*)(double, double);

struct KernelArgs {
  /// The first element of each input, and then of each result.
  void* const* operands;
  const std::int64_t* sizes;
  const MathCall* functions;
};

/// Computes the tiles from `begin` to below `end`. Which tiles there are depends on the shapes
/// alone, so the result does not depend on how they are shared out. `scratch` is the calling
/// thread's own. Returns 0, or one more than the number of the step's error message.
using KernelFunction = std::int32_t (*)(const KernelArgs* args, void* scratch, std::int64_t begin,
                                        std::int64_t end);

}  // namespace tenon
