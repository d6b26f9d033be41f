#include "codegen/attention_step.h"

#include "codegen/math.h"

namespace tenon {
namespace {

/// Also for an extent of 1, so that every axis can run across the lanes.
Size new_axis(Step& step, const Size& extent) {
  return Size::axis(step.new_axes({2})[0].as_atom()->id, extent);
}

}  // namespace

AttentionStep::AttentionStep(Step& step)
    : step(step),
      node(*step.anchor()),
      dtype(arithmetic_type(node.output()->dtype())),
      batch(part(node.output()->shape(), 0, -2)),
      queries(matrix(Queries)[0]),
      depth(matrix(Queries)[1]),
      keys(matrix(Keys)[1]),
      features(matrix(Values)[1]),
      head(new_axis(step, product(batch))),
      query(new_axis(step, queries)),
      key(new_axis(step, keys)),
      feature(new_axis(step, features)),
      along_depth(new_axis(step, depth)),
      result(step.epilogue_at(concatenated(unflatten(head, batch), {query, feature}))[0]) {}

Index AttentionStep::index_of(std::size_t input, const Size& row, const Size& column) const {
  const Shape own = part(node.input(input)->shape(), 0, -2);
  return concatenated(broadcast_index(unflatten(head, batch), batch, own), {row, column});
}

Expr AttentionStep::element(std::size_t input) const {
  const std::array<Index, FirstMask> places{
      {{query, along_depth}, {along_depth, key}, {key, feature}}};
  const Index at = input < FirstMask
                       ? places[input]
                       : broadcast_index({query, key}, {queries, keys}, matrix(input));
  return step.read(*node.input(input), index_of(input, at[0], at[1]));
}

Size AttentionStep::visible_keys() const {
  return is_causal() ? min(max(query + 1 + node.attributes.size("causal_offset"), 0), keys) : keys;
}

std::vector<Val> AttentionStep::load_masks(Scope& scope) const {
  std::vector<Val> masks;
  for (std::size_t input = FirstMask; input < node.inputs().size(); ++input)
    masks.push_back(scope(element(input)));
  return masks;
}

Val AttentionStep::score(const Val& product, std::span<const Val> masks) const {
  Val score = product * node.attributes.number("scale");
  if (const double cap = node.attributes.number("softcap"); cap != 0)
    score = emit_function(MathFunction::Tanh, score * (1 / cap)) * cap;
  const Val fill = score.like(node.attributes.number("fill"));
  for (const Val& mask : masks)
    score = mask.dtype == DType::Bool ? select(mask, score, fill) : score + mask;
  return score;
}

}  // namespace tenon
