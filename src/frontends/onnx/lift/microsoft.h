// The families of ONNX Runtime's own operators, which `add_microsoft_lifters` joins.
#pragma once

#include "frontends/onnx/lifters.h"

namespace tenon::onnx {

void add_block_product_lifters(Lifters& lifters);
void add_expert_lifters(Lifters& lifters);
void add_grouped_attention_lifters(Lifters& lifters);
void add_microsoft_language_lifters(Lifters& lifters);
void add_microsoft_optimised_lifters(Lifters& lifters);
void add_microsoft_tensor_lifters(Lifters& lifters);

/// Lifts `node` as the standard's operator `name`, whose inputs and attributes it shares.
inline Terms as_standard(Call& node, const std::string& name) {
  return all_lifters().table().at(name)(node);
}
/// The first result of the same with other inputs. `shared` names the attributes that it reads.
Term as_standard(Call& node, const std::string& name, const Terms& inputs,
                 std::initializer_list<Text> shared);

/// Refuses the node if any of these integer attributes is set.
void refuse_flags(Call& node, std::initializer_list<Text> names);

}  // namespace tenon::onnx
