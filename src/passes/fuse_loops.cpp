// Loop fusion. A nest grows from its last node towards the inputs. A producer joins when all its
// users are inside, and computing it on the spot would not repeat costly work.
#include <algorithm>
#include <bit>
#include <unordered_set>

#include "ir/editing.h"
#include "passes/fusion.h"
#include "passes/passes.h"
#include "tenon/ir/op.h"

namespace tenon {
namespace {

constexpr std::size_t max_members = 96;
/// At how many different indices a producer may be computed. A layer norm reads its input in three
/// passes, and a softmax its exponentials in two.
constexpr std::size_t max_cheap_reads = 4;
constexpr std::size_t max_costly_reads = 2;

/// Each reshape after a transpose repeats the index so far in several divisions, so along a chain
/// it grows exponentially. Past this many parts, a copy is cheaper to compile and to run.
constexpr int max_index_parts = 200;

bool fits_budget(const Size& size, int& budget) {
  for (const Size::Term& term : size.terms()) {
    for (const auto& atom : term.factors) {
      if (--budget < 0) return false;
      if (atom->axes == 0 || atom->kind == Atom::Kind::Axis) continue;
      for (const Size& operand : atom->operands) {
        if (!fits_budget(operand, budget)) return false;
      }
    }
  }
  return true;
}

bool is_simple(const Index& index) {
  int budget = max_index_parts;
  return std::ranges::all_of(index, [&](const Size& size) { return fits_budget(size, budget); });
}

bool is_costly(const Expr& root) {
  bool costly = false;
  for_each_node({&root, 1}, [&](const Expr& expr) {
    costly = costly || expr->kind == ExprKind::Reduce || expr->kind == ExprKind::Call ||
             expr->kind == ExprKind::Div || expr->kind == ExprKind::Rem;
  });
  return costly;
}

/// A sum or a product of floats depends on its order, which differs from place to place in a nest.
/// Computed twice, it might not equal itself.
bool rounds_by_order(const Expr& root) {
  bool does = false;
  for_each_node({&root, 1}, [&](const Expr& expr) {
    does = does || (expr->kind == ExprKind::Reduce && is_float(expr.dtype()) &&
                    (expr->combine == ExprKind::Add || expr->combine == ExprKind::Mul));
  });
  return does;
}

/// Whether the operand's producer could write it into a Concat's buffer, and nowhere else.
bool can_be_written_in_place(Value* operand) {
  const Value* source = viewed_source(operand);
  const auto concats = std::ranges::count_if(
      operand->uses(), [](const Use& use) { return use.user->op().form == Form::Gathering; });
  return source->producer() != nullptr && !is_constant_expression(operand) &&
         source->type.count() == operand->type.count() && concats == 1;
}

/// A Concat is free when its operands are written in place. Otherwise a nest that is its only
/// reader had better pick from them, so that it needs no buffer.
bool is_inlinable(const Node& node) {
  if (node.op().form != Form::Gathering) {
    return node.op().form == Form::Element || node.op().form == Form::View;
  }
  return node.inputs().size() <= max_cheap_reads &&
         !std::ranges::all_of(node.inputs(), can_be_written_in_place);
}

/// Learns where the nest reads each value by running the members' own definitions.
class Nest final : public ElementSource {
 public:
  Nest(Node& root, const FusionContext& context) : root_(root), context_(context) {
    const Index index = add_loops(root.output()->shape(), 0);
    innermost_ = index.empty() ? Size(0) : index.back();
    reads_[root.output()].insert(index);
    take(root);
  }

  /// The members, in order.
  std::vector<Node*> grow() {
    while (!producers_.empty() && members_.size() < max_members) {
      Node& producer = *producers_.extract(std::prev(producers_.end())).mapped();
      if (can_take(producer)) take(producer);
    }
    // A view of something in memory costs nothing where it is.
    std::vector<Node*> kept;
    for (auto member = members_.rbegin(); member != members_.rend(); ++member) {
      const bool is_view = (*member)->op().form == Form::View;
      if (!is_view || std::ranges::count(kept, (*member)->input()->producer()) != 0) {
        kept.push_back(*member);
      }
    }
    return kept;
  }

  Expr read(const Value& value, const Index& index) override {
    if (recording_) {
      reads_[&value].insert(index);
      Node* producer = value.producer();
      if (producer != nullptr && producer->parent() == root_.parent()) {
        producers_[context_.position(*producer)] = producer;
      }
    }
    return Expr::opaque(value.dtype());
  }
  Expr load(const Value& value, const std::vector<Expr>& /*index*/,
            const Expr& /*guard*/) override {
    if (recording_) in_memory_.insert(&value);
    return Expr::opaque(value.dtype());
  }
  Expr checked(const Node& /*node*/, const Expr& index, const Size& /*extent*/) override {
    return index;
  }
  Index new_axes(const Shape& extents, const Index& index) override {
    return recording_ ? add_loops(extents, loops_around(index)) : index_over(extents);
  }

 private:
  struct Loop {
    double extent;
    AxisSet around;  // this loop and those outside it
  };

  Index add_loops(const Shape& extents, AxisSet around) {
    Index axes = index_over(extents, static_cast<int>(loops_.size()));
    for (std::size_t i = 0; i < axes.size(); ++i) {
      around |= axes[i].axes();
      loops_.push_back({extents[i].typical(), around});
    }
    return axes;
  }

  /// The loops that a value at `index` cannot be hoisted out of.
  AxisSet loops_around(const Index& index) const {
    AxisSet around = 0;
    for (const Size& coordinate : index) {
      for (AxisSet rest = coordinate.axes(); rest != 0; rest &= rest - 1) {
        around |= loops_[std::countr_zero(rest)].around;
      }
    }
    return around;
  }

  double times_computed(const Index& index) const {
    double times = 1;
    for (AxisSet rest = loops_around(index); rest != 0; rest &= rest - 1) {
      times *= loops_[std::countr_zero(rest)].extent;
    }
    return times;
  }

  bool can_take(const Node& node) {
    if (!is_inlinable(node)) return false;
    const Value& value = *node.output();
    const std::set<Index>& reads = reads_[&value];
    const auto is_member = [&](const Use& use) {
      return std::ranges::count(members_, use.user) != 0;
    };
    if (in_memory_.contains(&value) || !std::ranges::all_of(reads, is_simple) ||
        reads.size() > max_cheap_reads || !std::ranges::all_of(value.uses(), is_member) ||
        context_.deadline(node) < context_.position(root_)) {
      return false;
    }
    const std::size_t input_rank = node.inputs().empty() ? 0 : node.input()->rank();
    if (loops_.size() + reads.size() * input_rank > max_axes) return false;

    recording_ = false;
    const Expr element = node.op().element({node, *reads.begin(), *this});
    if (!is_costly(element)) return true;
    if (reads.size() > 1 && rounds_by_order(element)) return false;
    const bool needs_inner_axis = input_rank != 0 && strides_needed(node, 0) != Strides::Any;
    return reads.size() <= max_costly_reads && std::ranges::all_of(reads, [&](const Index& index) {
             return times_computed(index) <= value.type.count().typical() &&
                    (!needs_inner_axis || index.back() == innermost_);
           });
  }

  void take(Node& node) {
    members_.push_back(&node);
    recording_ = true;
    for (const Index& index : reads_[node.output()]) node.op().element({node, index, *this});
  }

  Node& root_;
  const FusionContext& context_;
  Size innermost_;
  bool recording_ = true;
  std::vector<Node*> members_;
  std::vector<Loop> loops_;  // by axis id
  std::map<const Value*, std::set<Index>> reads_;
  std::unordered_set<const Value*> in_memory_;
  std::map<int, Node*> producers_;  // by position
};

}  // namespace

void fuse_loops(IrGraph& graph) {
  FusionContext context(graph);
  const std::vector<Node*> nodes = all_nodes(graph.body());
  for (auto node = nodes.rbegin(); node != nodes.rend(); ++node) {
    if (is_fused(**node) || (*node)->op().form != Form::Element) continue;
    const std::vector<Node*> members = Nest(**node, context).grow();
    if (members.size() > 1) context.outline(members);
  }
  remove_dead_code(graph);
}

}  // namespace tenon
