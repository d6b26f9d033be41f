// Chooses the kernel for each MatMul and Conv, and packs its right operand. Folding then does the
// packing of a constant once, at compile time.
#include "ir/editing.h"
#include "ops/window.h"
#include "rewrite/builtin.h"
#include "rewrite/rules/quantised_panels.h"

namespace tenon {
namespace {

/// Packs [groups, taps, channels, columns] one tap at a time. Weights are stored with their taps
/// innermost, so as one matrix they would first need a copy.
Term packed_by_tap(const Term& matrices, const Attributes& packing) {
  const Size& groups = matrices.size(0);
  const Term by_tap = call("Pack", {matrices}, packing);
  return reshape(move_axis(by_tap, 1, 2),
                 {groups, by_tap.size(2), by_tap.size(1) * by_tap.size(3), by_tap.size(4)});
}

/// `run` is how many elements of the depth lie side by side in `left`.
Term packed_product(const Match& m, std::string_view op, const Term& left, const Term& matrices,
                    const Size& run, Attributes attributes) {
  const DType sums = m.root().dtype();
  const bool is_widened = left.dtype() != sums && matrices.dtype() != sums;
  Size group = is_widened ? m.target().depth_group(left.dtype(), matrices.dtype()) : 1;
  if (floor_mod(run, group) != 0) group = 1;
  const Size width = m.target().panel_width(sums, matrices.size(-1));
  attributes.set("columns", matrices.size(-1));
  attributes.set("group", group);
  attributes.set("sums", sums);
  const Attributes packing{{"width", width}, {"group", group}};
  const Term right = op == "PackedConv" && matrices.rank() == 4
                         ? packed_by_tap(matrices, packing)
                         : call("Pack", {decoded_from_panels(matrices, width)}, packing);
  return call(op, {left, right}, std::move(attributes));
}

Rule pack_matmul() {
  const Pattern a = any();
  const Pattern b = any();
  return Rule(op("MatMul", {a, b})).replace([=](const Match& m) {
    return packed_product(m, "PackedMatMul", before_widening(m[a]), before_widening(m[b]),
                          m[b].size(-2), {});
  });
}

Rule pack_conv() {
  const Pattern x = any();
  const Pattern w = any();
  return Rule(op("Conv", {x, w})).replace([=](const Match& m) {
    const Window window = Window::of(m.root_node());
    const Size groups = m.root_node().attributes.size("groups");
    const Size columns = floor_div(m[w].size(-1), groups);
    const Size channels = m[w].size(-2);
    Attributes attributes = window.attributes();
    if (groups != 1 && channels == 1) {
      attributes.set("multiplier", columns);
      return call("DepthwiseConv", {m[x], squeeze(m[w], {-2})}, attributes);
    }
    const Size taps = product(window.kernel);
    const Shape depth =
        taps == 1 || is_constant_expression(m[w]) ? Shape{taps * channels} : Shape{taps, channels};
    const Term matrices = reshape(before_widening(m[w]), concatenated(depth, {groups, columns}));
    return packed_product(m, "PackedConv", before_widening(m[x]), move_axis(matrices, -2, 0),
                          channels, attributes);
  });
}

}  // namespace

Term before_widening(const Term& x) {
  const Node* producer = x.value()->producer();
  if (producer == nullptr || !producer->is("Cast")) return x;
  const DType from = producer->input()->dtype();
  const bool widens = (x.dtype() == DType::F32 && half_floats.contains(from)) ||
                      (x.dtype() == DType::I32 && (from == DType::U8 || from == DType::I8));
  return widens ? x.term(producer->input()) : x;
}

void add_packing_rules(RuleSet& rules) {
  rules.add(Phase::Pack, "pack_matmul", pack_matmul);
  rules.add(Phase::Pack, "pack_conv", pack_conv);
}

}  // namespace tenon
