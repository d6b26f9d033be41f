// Copies each weight that a reader gives, so that the sanitiser sees one that leaves its file.
#pragma once

#include "frontends/language/decoder.h"

namespace tenon::fuzz {

inline language::Weights read_all(std::vector<language::Weight> list) {
  for (const language::Weight& weight : list) Tensor::copy_of(weight.data.view());
  language::Weights weights;
  weights.add(std::move(list));
  return weights;
}

/// Those that may be parts of a stored tensor.
inline void read_all(const language::Decoder& decoder) {
  for (const language::DecoderLayer& layer : decoder.layers) {
    std::vector<language::Linear> all{layer.queries, layer.keys, layer.values};
    for (const auto& [gate, up, down] : layer.mlps) all.insert(all.end(), {gate, up, down});
    for (const language::Linear& linear : all) Tensor::copy_of(linear.weight.data.view());
    if (layer.keys.weight.is_stored_like(layer.values.weight))
      language::joined({layer.values.weight, layer.keys.weight});
  }
}

}  // namespace tenon::fuzz
