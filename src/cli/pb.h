// ONNX's .pb files, each of which holds a TensorProto, a SequenceProto or an OptionalProto. Nothing
// in a file says which, so the reader must know what it expects.
#pragma once

#include "cli/feed.h"

namespace tenon {

/// The name in a tensor's file, or else what would be the name of a sequence or an optional.
std::string name_in_pb(std::string_view file);

/// An optional input takes the bare value too.
InputValue parse_pb(std::string_view file, const TensorInfo& input);

}  // namespace tenon
