#include "ops/builtin.h"

namespace tenon {

const Registry& builtin_ops() {
  static const Registry registry = [] {
    Registry ops;
    for (const auto define : {
             define_structure,
             define_control_flow,
             define_elementwise,
             define_narrow_types,
             define_views,
             define_indexing,
             define_host_operators,
             define_string_operators,
             define_compounds,
             define_reductions,
             define_products,
             define_windows,
             define_transposed_conv,
             define_resize,
             define_recurrent_layers,
             define_rotary_embedding,
             define_quantisation,
             define_bit_fields,
             define_gguf_blocks,
             define_attention,
             define_staged_attention,
             define_paged_attention,
             define_rounding,
             define_gradients,
             define_collectives,
         }) {
      define(ops);
    }
    return ops;
  }();
  return registry;
}

}  // namespace tenon
