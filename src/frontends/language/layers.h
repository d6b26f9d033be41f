// What decoders and encoders are built from. Weights keep the type that they are stored in, and all
// arithmetic is in f32.
#pragma once

#include "frontends/language/decoder.h"
#include "tenon/graph.h"

namespace tenon::language {

/// A weight in f32. Each may be asked for once.
Graph::Value value_of(Graph& graph, const Weight& weight);
/// The rows of a table that `value_of` gave.
Graph::Value look_up(const Graph::Value& table, const Graph::Operand& rows);
/// With a matrix of [outputs, inputs].
Graph::Value multiply(const Graph::Value& x, const Graph::Value& matrix);
Graph::Value apply_layer(const Linear& layer, const Graph::Value& x);
/// Several layers on one operand. Neighbours that are stored alike become one product.
Graph::Values apply_all(const std::vector<Linear>& layers, const Graph::Value& x);
Graph::Value activate(GateFunction function, const Graph::Value& x);
/// A size of 0 keeps the one that `x` has there.
Graph::Value reshaped(const Graph::Value& x, const Ints& shape);

}  // namespace tenon::language
