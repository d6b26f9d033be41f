// The forms of attention, which all take the queries, the keys, the values and then any masks.
//
// RaggedAttention has the rows of several texts one after another, and each query sees only the
// keys of its own text. Two more operands follow the masks: where each text starts, and its length.
// A row of a mask lists the keys of its own text, from the first.
//
// CachedAttention has one more operand after the masks, which broadcasts to the keys as [..., 1,
// 1]: how many keys and values each matrix has. The rest of their rows may hold anything, and are
// not read.
//
// Each has a Mixed form, which gives f32, from Q, K and V that may each be narrower. Its kernels
// may round those, and the weights of the softmax, to the type `products` as they read them.
#pragma once

#include "ops/formulas.h"
#include "tenon/ir/op.h"

namespace tenon {

inline constexpr std::size_t first_mask = 3;

inline bool is_ragged(const Node& attention) {
  return attention.attributes.find("longest") != nullptr;
}
inline bool has_lengths(const Node& attention) {
  return attention.op().name.ends_with("CachedAttention");
}
std::span<Value* const> masks_of(const Node& attention);
/// `operands` and `attributes` are as for Attention.
Term ragged_attention(const Terms& operands, Attributes attributes, const Term& starts,
                      const Term& lengths, const Size& longest);

}  // namespace tenon
