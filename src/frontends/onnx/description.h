// A model that was built in memory has no file for the compile cache to digest. This gives bytes
// that serve instead: they differ between any two models that differ, and are never read back.
#pragma once

#include <functional>
#include <span>

#include "frontends/onnx/proto.h"

namespace tenon::onnx {

using VisitPiece = std::function<void(std::span<const std::byte>)>;

/// The first piece is empty, which that of a file never is. Tensors are passed where they lie.
void describe(const ModelProto& model, const VisitPiece& visit);

}  // namespace tenon::onnx
