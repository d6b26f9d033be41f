// Chooses the kernel for each MatMul and Conv, and packs its right operand. Folding then does the
// packing of a constant once, at compile time.
#include <cmath>

#include "backends/cpu/rules/filters.h"
#include "backends/cpu/rules/quantised_panels.h"
#include "backends/cpu/rules/rules.h"
#include "backends/rules/rules.h"
#include "ir/editing.h"
#include "ir/stored.h"
#include "ops/codes.h"
#include "ops/formulas.h"
#include "ops/window.h"
#include "rewrite/rules/operands.h"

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

int64_t step_depth(const CpuTarget& cpu, DType left, const Term& right) {
  return left == DType::U8 && has_small_pairs(right) ? cpu.dot_product(left, right.dtype()).depth
                                                     : cpu.depth_group(left, right.dtype());
}

/// How many elements of a `run` that lies side by side in `left` one step of the kernel takes.
Size group_for(const Match& m, const Term& left, const Term& right, const Size& run) {
  const DType sums = m.root().dtype();
  if (left.dtype() == sums || right.dtype() == sums) return 1;
  const int64_t group = step_depth(cpu_of(m), left.dtype(), right);
  return floor_mod(run, group).is_constant() ? group : 1;
}

Term packed_product(const Match& m, std::string_view op, const Term& left, const Term& matrices,
                    const Size& group, Attributes attributes) {
  const DType sums = m.root().dtype();
  const Size width = cpu_of(m).panel_width(sums, matrices.size(-1));
  attributes.set("columns", matrices.size(-1));
  attributes.set("group", group);
  attributes.set("sums", sums);
  const Attributes packing{{"width", width}, {"group", group}};
  const Term right = op == "PackedConv" && matrices.rank() == 4
                         ? packed_by_tap(matrices, packing)
                         : call("Pack", {decoded_from_panels(matrices, width)}, packing);
  return call(op, {left, right}, std::move(attributes));
}

/// Weights before they are widened, even if they are transposed after that.
Term as_stored(const Term& weights) {
  const Term source = weights.term(viewed_source(weights.value()));
  const Term narrow = before_widening(source);
  return narrow.value() == source.value() ? weights : viewed_like(weights, narrow);
}

Rule pack_matmul() {
  const Pattern a = any();
  const Pattern b = any();
  return Rule(op("MatMul", {a, b})).replace([=](const Match& m) {
    const Term left = before_widening(m[a]);
    const Term right = is_constant_expression(m[b]) ? as_stored(m[b]) : before_widening(m[b]);
    return packed_product(m, "PackedMatMul", left, right, group_for(m, left, right, left.size(-1)),
                          {});
  });
}

/// Whether the node shows its operand's numbers, perhaps in another order or a wider type.
bool only_shows(const Node& node, Builder& builder) {
  return node.op().form == Form::View ||
         (node.is("Cast") && before_widening({builder, node.output()}).value() != node.output());
}

/// The element of a stored tensor that `x` shows at `index`, as that tensor and a position in it.
std::pair<Value*, Size> origin_of(Term x, Index index) {
  for (const Node* node = x.value()->producer(); node != nullptr && only_shows(*node, x.builder());
       node = x.value()->producer()) {
    if (node->op().form == Form::View) index = node->op().source_index(*node, index);
    x = x.term(node->input());
  }
  return {x, flatten(index, x.shape())};
}

/// A Pack of the matrix whose columns are the table's rows, or null.
const Node* pack_of_rows(const Term& table) {
  const Index index = index_over(table.shape());
  const std::pair<Value*, Size> origin = origin_of(table, index);
  if (!is_stored(origin.first)) return nullptr;
  for (std::vector<Value*> pending{origin.first}; !pending.empty();) {
    const Term shown = table.term(pending.back());
    pending.pop_back();
    for (const Use& use : shown.value()->uses()) {
      if (only_shows(*use.user, table.builder())) pending.push_back(use.user->output());
      if (use.user->is("Pack") && shown.shape() == Shape{table.size(1), table.size(0)} &&
          origin_of(shown, {index[1], index[0]}) == origin) {
        return use.user;
      }
    }
  }
  return nullptr;
}

/// A table that a product multiplies by too, as a tied embedding is, is stored only as its panels.
Rule tied_table() {
  const Pattern table = any();
  const Pattern indices = any();
  return Rule(op("Gather", {table, indices}))
      .when([=](const Match& m) {
        return m.root_node().attributes.size("axis") == 0 && m[table].rank() == 2 &&
               numeric.contains(m[table].dtype()) && !is_constant_expression(m[indices]) &&
               pack_of_rows(m[table]) != nullptr;
      })
      .replace([=](const Match& m) {
        // That Pack may come later in the graph. Equal weights are stored once.
        const Node& pack = *pack_of_rows(m[table]);
        const Term matrix = cast(move_axis(before_widening(m[table]), 0, 1), pack.input()->dtype());
        return cast(columns_of(call("Pack", {matrix}, pack.attributes), m[indices]),
                    m.root().dtype());
      });
}

/// With fewer channels, `with_nans_of_the_padding` would cost much of what skipping saves.
constexpr int64_t least_channels_to_mend = 32;

/// For a convolution that skips its padding, and whose weights may yet become infinite or NaN. It
/// gives a NaN wherever the padding's zeros would have met such a weight.
Term with_nans_of_the_padding(const Term& y, const Term& x, const Term& w, const Window& window) {
  const Term bad_taps = cast(call("IsNaN", total(w * w.scalar(0), {-2})), w.dtype());
  const Term ones =
      expand(w.scalar(1), concatenated(concatenated({Size(1)}, part(x.shape(), 1, -1)), {Size(1)}));
  const Term inside = call("Conv", {ones, bad_taps}, window.attributes());
  return where(less(inside, flat(total(bad_taps, iota(0, w.rank() - 1)))), y.scalar(NAN), y);
}

Rule pack_conv() {
  const Pattern x = any();
  const Pattern w = any();
  return Rule(op("Conv", {x, w})).replace([=](const Match& m) {
    if (const std::optional<Term> depthwise = as_depthwise(m)) return *depthwise;
    const Window window = Window::of(m.root_node());
    const Size groups = m.root_node().attributes.size("groups");
    const Size columns = floor_div(m[w].size(-1), groups);
    const Size channels = m[w].size(-2);
    const Size taps = product(window.kernel);
    const Term left = before_widening(m[x]);
    const Term right = before_widening(m[w]);
    const Size group = group_for(m, left, right, channels);
    const bool is_one_matrix =
        taps == 1 || (is_constant_expression(m[w]) && floor_mod(channels, group) == 0);
    const Shape depth = is_one_matrix ? Shape{taps * channels} : Shape{taps, channels};
    const Term matrices = reshape(right, concatenated(depth, {groups, columns}));
    Attributes attributes = window.attributes();
    const bool is_dilated = product(window.dilations) != 1;
    const bool mends = is_dilated && groups == 1 && m.root().dtype() == DType::F32 &&
                       known_at_most(least_channels_to_mend, channels) &&
                       is_constant_expression(m[w]) && !replaceables_behind(m[w]).empty();
    if (mends || (is_dilated && (!is_float(m.root().dtype()) || Filters::of(m[w]))))
      attributes.set("skips_padding", Size(1));
    const Term y =
        packed_product(m, "PackedConv", left, move_axis(matrices, -2, 0), group, attributes);
    return mends ? with_nans_of_the_padding(y, m[x], m[w], window) : y;
  });
}

}  // namespace

void add_packing_rules(RuleSet& rules) {
  rules.add(Phase::Pack, "pack_matmul", pack_matmul);
  rules.add(Phase::Pack, "pack_conv", pack_conv);
  rules.add(Phase::Pack, "tied_table", tied_table);
}

}  // namespace tenon
