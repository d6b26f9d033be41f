// How far a model may grow as its functions are inlined. A few hundred bytes of nested calls can
// stand for more nodes than any machine holds.
#pragma once

#include "onnx/scope.h"

namespace tenon::onnx {

/// The most nodes that importing may lift. Refuses, without expanding anything, a model whose calls
/// alone would pass it.
int64_t node_allowance(const Import& import);

}  // namespace tenon::onnx
