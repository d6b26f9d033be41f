// How far a model may grow as its functions are inlined. A few hundred bytes of nested calls can
// stand for more nodes than any machine holds.
#pragma once

#include "frontends/onnx/scope.h"

namespace tenon::onnx {

/// Refuses, without expanding anything, a model whose calls go too deep or come to too many nodes.
/// Returns how many nodes importing may lift. That leaves room for the subgraphs that are imported
/// several times, until their shapes or ranks settle.
int64_t node_allowance(const Import& import);

}  // namespace tenon::onnx
