// The text form of a graph. Parsing what was printed gives the same nodes, checks, inputs and
// outputs. Compound ports, the text of strings and metadata are left out.
//
//     graph {
//       input %x: f32[batch,3]
//       %y: f32[3,batch] = Transpose(%x) {perm = [1,0]} from "flip" "Transpose"
//       output %y as "y"
//     }
#pragma once

#include "tenon/ir/graph.h"

namespace tenon {

/// Constants of more than `max_elements` are shown without their contents, and cannot be read back.
std::string print(const IrGraph& graph, int64_t max_elements = INT64_MAX);

/// A result's type may be left out. Where it is given, it must be the inferred one.
IrGraph parse(std::string_view text, const Registry& ops);

}  // namespace tenon
