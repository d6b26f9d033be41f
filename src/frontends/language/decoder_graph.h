// A decoder as a graph, with the ports that support/language_ports.h describes.
#pragma once

#include "frontends/language/decoder.h"
#include "tenon/graph.h"

namespace tenon::language {

/// `cache` is the element type of the pools. Returns, for each output that is a pool's next state,
/// the input that it must be left in.
std::map<std::string, std::string> build_decoder(Graph& graph, const Decoder& decoder, DType cache);

}  // namespace tenon::language
