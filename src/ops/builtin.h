// The operators that Tenon itself defines. Each family has a file, and each operator one current
// form: the importer turns ONNX's versions and variants into these.
#pragma once

#include "tenon/ir/op.h"

namespace tenon {

const Registry& builtin_ops();

void define_structure(Registry& ops);
void define_control_flow(Registry& ops);
void define_elementwise(Registry& ops);
void define_narrow_types(Registry& ops);
void define_views(Registry& ops);
void define_indexing(Registry& ops);
void define_host_operators(Registry& ops);
void define_string_operators(Registry& ops);
void define_compounds(Registry& ops);
void define_reductions(Registry& ops);
void define_products(Registry& ops);
void define_windows(Registry& ops);
void define_transposed_conv(Registry& ops);
void define_resize(Registry& ops);
void define_recurrent_layers(Registry& ops);
void define_rotary_embedding(Registry& ops);
void define_quantisation(Registry& ops);
void define_bit_fields(Registry& ops);
void define_gguf_blocks(Registry& ops);
void define_staged_attention(Registry& ops);
void define_attention(Registry& ops);
void define_paged_attention(Registry& ops);
void define_rounding(Registry& ops);
void define_gradients(Registry& ops);
void define_collectives(Registry& ops);

}  // namespace tenon
