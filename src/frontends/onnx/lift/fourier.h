// The discrete Fourier transform, as products with constant matrices wherever its length allows.
#pragma once

#include "frontends/onnx/call.h"

namespace tenon::onnx {

struct Fourier {
  Size length;
  Size bins;          // how many of the results are wanted
  int64_t parts = 2;  // 1 for only their real parts
  bool inverse = false;
};

/// The unscaled transform of [a, b, samples, 1 or 2], as [a, b, bins, parts]. The samples that are
/// missing from the length are zeros.
Term fourier(Call& node, const Term& x, const Fourier& transform);

}  // namespace tenon::onnx
