#include "codegen/attention_step.h"

#include "codegen/math.h"

namespace tenon {
namespace {

Value* text_starts(const Node& ragged) { return ragged.inputs().end()[-2]; }
Value* text_lengths(const Node& ragged) { return ragged.inputs().back(); }

}  // namespace

Size new_axis(Step& step, const Size& extent) {
  const Size fixed = extent.axes() == 0 ? extent : Size::symbol("any");
  return Size::axis(step.new_axes({2})[0].as_atom()->id, fixed);
}

AttentionStep::AttentionStep(Step& step)
    : step(step),
      node(*step.anchor()),
      dtype(arithmetic_type(node.output()->dtype())),
      batch(part(node.output()->shape(), 0, -2)),
      heads(product(batch) * (is_ragged(node) ? text_starts(node)->shape()[0] : 1)),
      first_row(is_ragged(node) ? new_axis(step, Size::symbol("any")) : 0),
      queries(is_ragged(node) ? new_axis(step, Size::symbol("any")) : matrix(Queries)[0]),
      keys(is_ragged(node)     ? queries
           : has_lengths(node) ? new_axis(step, Size::symbol("any"))
                               : matrix(Keys)[1]),
      most_queries(is_ragged(node) ? node.attributes.size("longest") : queries),
      most_keys(is_ragged(node) ? most_queries : matrix(Keys)[1]),
      depth(matrix(Queries)[1]),
      features(matrix(Values)[1]),
      head(new_axis(step, product(batch))),
      query(new_axis(step, queries)),
      key(new_axis(step, keys)),
      feature(new_axis(step, features)),
      along_depth(new_axis(step, depth)),
      result(
          step.epilogue_at(concatenated(unflatten(head, batch), {first_row + query, feature}))[0]) {
}

Scope AttentionStep::at_head(const Scope& outer, const Val& number) const {
  if (!is_ragged(node) && !has_lengths(node)) return outer.with(head, number);
  KernelBuilder& b = step.builder;
  const Val inside = max(min(number, b.size(heads - 1)), 0);
  if (has_lengths(node)) {
    Scope scope = outer.with(head, inside);
    const std::size_t last = node.inputs().size() - 1;
    const Val length = scope(step.read(*node.input(last), index_of(last, 0, 0)));
    scope.bind(keys, min(max(length, 0), b.size(most_keys)));
    return scope;
  }
  const Val text = quotient(inside, product(batch));
  const auto of_text = [&](const Value* list) {
    return load(step.pointer(list) + text * b.size(step.layout(list).strides[0]));
  };
  Scope scope = outer.with(head, inside - text * b.size(product(batch)));
  scope.bind(first_row, of_text(text_starts(node)));
  scope.bind(queries, of_text(text_lengths(node)));
  return scope;
}

Index AttentionStep::index_of(std::size_t input, const Size& row, const Size& column) const {
  const Shape own = part(node.input(input)->shape(), 0, -2);
  const Index at = input == Keys ? Index{row, first_row + column} : Index{first_row + row, column};
  return concatenated(broadcast_index(unflatten(head, batch), batch, own), at);
}

Index AttentionStep::in_mask(std::size_t input) const {
  if (is_ragged(node)) return {query, key};
  return broadcast_index({query, key}, {queries, most_keys}, matrix(input));
}

Expr AttentionStep::element(std::size_t input) const {
  const std::array<Index, FirstMask> places{
      {{query, along_depth}, {along_depth, key}, {key, feature}}};
  const Index at = input < FirstMask ? places[input] : in_mask(input);
  return step.read(*node.input(input), index_of(input, at[0], at[1]));
}

Size AttentionStep::visible_keys() const {
  return is_causal() ? min(max(query + 1 + node.attributes.size("causal_offset"), 0), keys) : keys;
}

std::vector<Val> AttentionStep::load_masks(Scope& scope) const {
  std::vector<Val> elements;
  elements.reserve(masks().size());
  for (std::size_t i = 0; i < masks().size(); ++i)
    elements.push_back(scope(element(FirstMask + i)));
  return elements;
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
