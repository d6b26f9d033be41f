#include "passes/padding/packing.h"

#include <algorithm>

#include "ops/attention.h"
#include "ops/formulas.h"
#include "passes/padding/needed_cells.h"

namespace tenon {
namespace {

using enum DType;

/// How the packed rows and the cells of the grid correspond in one run.
struct Rows {
  Term is_kept;  ///< by cell
  Term of_cell;  ///< a cell that is not kept has some other's
  Size count;
  Term cells;
  Term starts, lengths;  ///< by text
  /// For each row, the position of each row of its text.
  Term neighbours;
};

Rows rows_for(const Term& needed, const PaddedGrid& grid) {
  Builder& builder = needed.builder();
  const Term ones = cast(needed, I64);
  const Term lengths = flat(total(ones, {1}));
  const Size count = read_size(total(lengths, {0}), "tokens");
  const Term cells = true_positions(flat(needed), count);
  const Term starts = running_total(lengths) - lengths;
  const Term length = cells.scalar(grid.length);
  const Term in_text = along(starts, 0, 2) + iota(builder, grid.length);
  const Term texts = cells / length;
  const Term positions = gather(cells - texts * length, min(in_text, cells.scalar(count - 1)));
  return {flat(needed), running_total(flat(ones)) - 1, count, cells, starts,
          lengths,      gather(positions, texts)};
}

class Packing {
 public:
  Packing(IrGraph& graph, const PaddingAnalysis& analysis, const PaddedGrid& grid, Value* mask)
      : graph_(graph),
        analysis_(analysis),
        grid_(grid),
        first_(*analysis.packed_nodes().front()),
        late_(nodes_from(first_)),
        setup_(graph, first_, {{"skip_padding", "Padding"}}),
        rows_(rows_for(
            needed_cells(setup_, analysis, grid, mask, std::bind_front(&Packing::early, this)),
            grid)) {}

  void run() {
    for (Node* node : analysis_.packed_nodes()) {
      Builder builder(graph_, *node, node->origins);
      packed_[node->output()] = rebuilt(builder, *node);
    }
    for (Node* node : analysis_.packed_nodes()) {
      Builder builder(graph_, *node, setup_.origins());
      const std::vector<Use> uses = node->output()->uses();
      std::optional<Term> padded;
      for (const Use& use : uses) {
        if (use.user->output_count() == 1 && packed_.contains(use.user->output())) continue;
        if (!padded) padded = unpacked(builder, node->output());
        use.user->set_input(use.operand, *padded);
      }
    }
  }

 private:
  static std::unordered_set<const Node*> nodes_from(const Node& first) {
    const std::vector<Node*> nodes = first.parent()->nodes();
    return {std::ranges::find(nodes, &first), nodes.end()};
  }

  /// Moves what computes the value to before the packed work.
  Term early(Value* value) {
    Node* producer = value->producer();
    if (late_.erase(producer) != 0) {
      for (Value* input : producer->inputs()) early(input);
      graph_.body().move(*producer, first_);
    }
    return {setup_, value};
  }

  Term packed(const Term& x, const GridPlace& place) const {
    const Term rows =
        gather(grid_.by_cell(place, x), x.term(rows_.cells), PaddedGrid::cell_axis(place));
    return reshape(rows, grid_.packed_shape(place, x.shape(), rows_.count));
  }

  Term unpacked(Builder& builder, const Value* value) const {
    const GridPlace& place = *analysis_.placement(value);
    const int64_t axis = PaddedGrid::cell_axis(place);
    Shape shape = grid_.cell_shape(place, value->shape());
    shape[axis] = rows_.count;
    const Term rows = reshape({builder, packed_.at(value)}, shape);
    const Term cells = gather(rows, rows.term(rows_.of_cell), axis);
    return grid_.from_cells(place, masked(along(cells.term(rows_.is_kept), axis, 4), cells),
                            value->shape());
  }

  Term operand(Builder& builder, const Node& node, std::size_t i) const {
    const Term given(builder, node.input(i));
    if (packed_.contains(given)) return given.term(packed_.at(given));
    const GridPlace& result = *analysis_.placement(node.output());
    const std::optional<GridPlace> place = analysis_.placement_in_operand(node, result, i);
    if (!place) return given;
    return packed(
        *place == result && node.op().role != Role::Reshape && node.op().role != Role::Attention
            ? grid_.spread(result, given, node.output()->shape())
            : given,
        *place);
  }

  Term packed_mask(const Term& mask, const Node& attention) const {
    const GridPlace& place = *analysis_.placement(attention.output());
    const Term whole = grid_.spread(place, mask, attention.output()->shape());
    const Term rows = packed(whole, place);
    const Shape shape = concatenated(part(rows.shape(), 0, -1), {grid_.length});
    return gather_elements(expand(rows, shape), expand(rows.term(rows_.neighbours), shape), -1);
  }

  Term rebuilt(Builder& builder, const Node& node) const {
    Terms operands;
    Attributes attributes = node.attributes;
    if (node.op().role == Role::Attention) {
      for (std::size_t i = 0; i < first_mask; ++i) operands.push_back(operand(builder, node, i));
      for (Value* mask : masks_of(node)) operands.push_back(packed_mask({builder, mask}, node));
      return ragged_attention(operands, attributes, rows_.starts, rows_.lengths, grid_.length);
    }
    for (std::size_t i = 0; i < node.inputs().size(); ++i)
      operands.push_back(operand(builder, node, i));
    const Shape shape = grid_.packed_shape(*analysis_.placement(node.output()),
                                           node.output()->shape(), rows_.count);
    if (node.op().form == Form::View && attributes.find("shape") != nullptr)
      attributes.set("shape", shape);
    return reshape(
        {builder, builder.add(node.op().name, {operands.begin(), operands.end()}, attributes)},
        shape);
  }

  IrGraph& graph_;
  const PaddingAnalysis& analysis_;
  const PaddedGrid& grid_;
  Node& first_;
  std::unordered_set<const Node*> late_;  // from the first packed node on
  Builder setup_;
  Rows rows_;
  std::unordered_map<const Value*, Value*> packed_;
};

}  // namespace

void pack_rows(IrGraph& graph, const PaddingAnalysis& analysis, const PaddedGrid& grid,
               Value* mask) {
  Packing(graph, analysis, grid, mask).run();
}

Term zero_outside(const Term& cells, const PaddedGrid& grid, const GridPlace& place,
                  const Term& x) {
  const Term flags = along(x.term(cells), PaddedGrid::cell_axis(place), 4);
  return grid.from_cells(place, masked(flags, grid.by_cell(place, x)), x.shape());
}

}  // namespace tenon
