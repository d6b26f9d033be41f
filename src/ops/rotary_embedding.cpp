// Rotary position embedding turns each pair (a, b) of a row into (a, b) * cos + (-b, a) * sin. With
// the pair on an axis of size 2, the swap is a view with a step of -1, and the whole rotation is
// one loop nest.
#include "ops/builtin.h"
#include "ops/formulas.h"
#include "support/error.h"
#include "support/tensor_data.h"

namespace tenon {
namespace {

void infer_rotary_embedding(Inference& in) {
  Shape rows;
  for (std::size_t i = 0; i < in.node.inputs().size(); ++i) {
    if (in.shape(i).empty()) fail("{} has no rows to rotate", in.type(i).str());
    const Size& length = in.shape(i).back();
    if (length != in.shape().back())
      in.require(equals(2 * length, in.shape().back()), "{} does not fit {}", in.type(i),
                 in.type());
    rows = in.broadcast(rows, part(in.shape(i), 0, -1), in.type(), in.type(i));
  }
  in.result(in.dtype(), concatenated(rows, {in.shape().back()}));
}

std::vector<Value*> rotate_pairs(Builder& builder, const Node& node) {
  const Term x(builder, node.input());
  const bool is_interleaved = node.attributes.integer("interleaved") != 0;
  const Size pairs = floor_div(x.size(-1), 2);
  const auto in_pairs = [&](const Term& rows) {
    const Size sides = rows.size(-1) == x.size(-1) ? 2 : 1;
    return reshape(rows, concatenated(part(rows.shape(), 0, -1),
                                      is_interleaved ? Shape{pairs, sides} : Shape{sides, pairs}));
  };
  const Tensor signs(x.dtype(), is_interleaved ? Ints{2} : Ints{2, 1});
  set_number(signs, 0, -1);
  set_number(signs, 1, 1);
  const Term paired = in_pairs(x);
  const Term turned =
      slice(paired, is_interleaved ? -1 : -2, 1, 2, -1) * x.term(builder.constant(signs));
  const Term rotated =
      paired * in_pairs(x.term(node.input(1))) + turned * in_pairs(x.term(node.input(2)));
  return {reshape(rotated, node.output()->shape())};
}

}  // namespace

void define_rotary_embedding(Registry& ops) {
  // A table has a value for each element of a row, or for each pair.
  ops.op("RotaryEmbedding")
      .input("X", floats)
      .input("cos", "X")
      .input("sin", "X")
      // A pair is two neighbours, or else one element from each half of the row.
      .attribute("interleaved", Size(0))
      .infer(infer_rotary_embedding)
      .axes(AxisRule::along_last(1))
      .decompose(rotate_pairs);
}

}  // namespace tenon
