// BERT's encoder, from a Hugging Face folder.
//
//     input_ids          i64[batch, length]
//     attention_mask     i64[batch, length]
//     last_hidden_state  f32[batch, length, hidden]
#pragma once

#include "frontends/language/settings.h"
#include "frontends/language/weights.h"
#include "tenon/graph.h"

namespace tenon::language {

/// Returns the most positions that a text may have. All tokens have type 0.
int64_t build_encoder(Graph& graph, Settings config, Weights& weights);

}  // namespace tenon::language
