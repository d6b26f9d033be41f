// Copy elimination: the order in which copies are put to the Merger.
//
// 1. Copies that protect a value from being overwritten, last first, so that of two writers the
//    later keeps the original. These decide what is updated in place.
// 2. Values that go back into an input's buffer: carried values, state and aliases.
// 3. Copies that put a value somewhere: outputs, Concat operands and the results of branches. Last
//    first again, so that each producer sees the final place of what it feeds.
#include <algorithm>

#include "memory/merger.h"
#include "support/error.h"
#include "tenon/ir/op.h"

namespace tenon {
namespace {

using Landing = Merger::Landing;

bool only_places(const Node& copy) {
  const std::vector<Use>& uses = copy.output()->uses();
  const Form user = uses.size() == 1 ? uses[0].user->op().form : Form::Element;
  return user == Form::Yield || user == Form::Gathering;
}

class Assigner {
 public:
  Assigner(Graph& graph, MemoryPlan& plan, Copies copies)
      : graph_(graph),
        plan_(plan),
        eliminates_(copies == Copies::Eliminate),
        merger_(graph, plan) {}

  void run() {
    const std::vector<Node*> nodes = all_nodes(graph_.body());
    for (const Node* node : nodes) {
      if (node->op().form == Form::Loop) hold_carried(*node, true);
    }
    for (std::size_t i = 0; i < graph_.outputs.size(); ++i) {
      if (graph_.outputs[i].kind != GraphOutput::Kind::Alias) continue;
      deferred_.insert(graph_.body().results()[i]->producer()->input()->producer());
    }
    decide_overwrites(graph_.body());
    for (std::size_t i = 0; i < graph_.outputs.size(); ++i) {
      if (graph_.outputs[i].kind == GraphOutput::Kind::State) land_state(i);
      if (graph_.outputs[i].kind == GraphOutput::Kind::Alias) land_alias(i);
    }
    for (auto node = nodes.rbegin(); node != nodes.rend(); ++node) try_remove(**node);

    for (Region* region : all_regions(graph_.body())) {
      for (Node* node : merger_.order(*region)) {
        if (node != &region->yield()) region->move(*node, region->yield());
      }
    }
  }

 private:
  void try_remove(Node& node) {
    const auto copy = plan_.copies.find(&node);
    if (copy == plan_.copies.end() || !copy->second.empty()) return;
    const Refusal refusal = eliminates_ ? merger_.remove(node) : "copy elimination is switched off";
    if (refusal) plan_.copies[&node] = *refusal;
  }

  /// A carried value stays in its own buffer until it is known whether it needs a second one.
  void hold_carried(const Node& loop, bool held) {
    for (const Value* value : loop.outputs()) {
      merger_.aliases().set_movable(plan_.place(value).buffer, !held);
    }
  }

  void decide_overwrites(const Region& region) {
    const std::vector<Node*> nodes = region.nodes();
    for (auto next = nodes.rbegin(); next != nodes.rend(); ++next) {
      Node& node = **next;
      const Form form = node.op().form;
      if (form == Form::Copy && !only_places(node) && !deferred_.contains(&node)) try_remove(node);
      if (!node.op().is_control_flow()) continue;
      for (const auto& inner : node.regions()) decide_overwrites(*inner);
      for (std::size_t i = 0; i < node.output_count(); ++i) {
        if (form == Form::Loop) land_carried(node, i);
        if (form == Form::If && eliminates_) merger_.leave_in_place(node, i);
      }
      if (form == Form::Loop) hold_carried(node, false);
    }
  }

  /// Tries to leave `next` in the buffer of `current`, whose layout for it would be `layout`.
  bool land_in_place(const Value* next, const Value* current, const Layout& layout) {
    Node& copy = *next->producer();
    const Place target{plan_.place(current).buffer, layout};
    const bool same_shape = next->type == current->type;
    const bool is_overwritten = !merger_.aliases().content(current).overwriters.empty();
    if (!eliminates_ || (is_overwritten && !(same_shape && plan_.place(copy.input()) == target))) {
      return false;
    }
    return !merger_.land(copy, target, {current},
                         same_shape ? Landing::Anyhow : Landing::OnlyByAppending);
  }

  /// Otherwise the body writes a second buffer, and the two change places after each iteration.
  void land_carried(const Node& loop, std::size_t i) {
    const Value* current = loop.region().parameters()[i];
    const Value* next = loop.region().results()[i];
    const bool in_place = land_in_place(next, current, Layout::dense(next->shape()));
    if (in_place && next->type == current->type) return merger_.aliases().tie_same(next, current);
    for (const Value* value : {current, next}) {
      plan_.buffers[plan_.place(value).buffer].kind = Buffer::Kind::Heap;
    }
  }

  void land_state(std::size_t output) {
    const int input = graph_.outputs[output].input;
    const Value* current = graph_.body().parameters()[input];
    const Value* next = graph_.body().results()[output];
    if (next->type == current->type ? land_in_place(next, current, Layout::dense(next->shape()))
                                    : append_to_state(next, current, input)) {
      return;
    }
    Buffer& second = plan_.buffers[plan_.place(next).buffer];
    second.kind = Buffer::Kind::NextState;
    second.port = input;
  }

  /// The most that `size` can be, in terms that are known when a run starts.
  std::optional<Size> bound_at_entry(const Size& size) const {
    std::set<std::string> symbols;
    collect_symbols(size, symbols);
    if (std::ranges::none_of(symbols,
                             [&](const auto& name) { return late_symbols_.contains(name); })) {
      return size;
    }
    const Atom* choice = size.as_atom();
    if (choice == nullptr || choice->kind != Atom::Kind::IfZero) return std::nullopt;
    const std::optional<Size> a = bound_at_entry(choice->operands[1]);
    const std::optional<Size> b = bound_at_entry(choice->operands[2]);
    return a && b ? std::optional(max(*a, *b)) : std::nullopt;
  }

  /// Lays the state out with spare room on the one axis that changes.
  bool append_to_state(const Value* next, const Value* current, int input) {
    const Shape& shape = current->shape();
    const int64_t axis = std::ranges::mismatch(shape, next->shape()).in1 - shape.begin();
    const std::optional<Size> needed = bound_at_entry(next->shape()[axis]);
    if (!needed || part(shape, axis + 1) != part(next->shape(), axis + 1)) return false;

    Shape roomy = shape;
    roomy[axis] = graph_.new_symbol("capacity", {0, INT64_MAX});
    const Place dense = plan_.place(current);
    const Place spacious{dense.buffer, Layout::dense(roomy)};
    Aliases& aliases = merger_.aliases();
    const std::optional<Relocation> there = aliases.plan_relocation(current, spacious);
    const std::optional<Relocation> back = aliases.plan_relocation(current, dense);
    if (!there || !back || !aliases.is_workable(*there)) return false;
    aliases.relocate(*there);
    if (!land_in_place(next, current, spacious.layout)) {
      aliases.relocate(*back);
      return false;
    }
    plan_.growth[input] = {axis, roomy[axis], max(*needed, shape[axis])};
    return true;
  }

  void land_alias(std::size_t output) {
    Node& last = *graph_.body().results()[output]->producer();
    const Value* input = graph_.body().parameters()[graph_.outputs[output].input];
    const Place target{plan_.place(input).buffer, Layout::dense(last.output()->shape())};
    Merger::Victims victims;
    std::unordered_set<const Content*> seen;
    for (const Value* member : merger_.aliases().members(target.buffer)) {
      if (seen.insert(&merger_.aliases().content(member)).second) victims.push_back(member);
    }
    if (eliminates_ && !merger_.land(last, target, victims, Landing::Anyhow)) return;
    const Refusal refusal = merger_.redirect(last, target, victims);
    ensure(!refusal, "an alias cannot be written");
  }

  Graph& graph_;
  MemoryPlan& plan_;
  bool eliminates_;
  Merger merger_;
  std::set<std::string> late_symbols_ = symbols_bound_in(graph_.body());
  /// The first of each alias's two copies, which waits until the second is decided.
  std::unordered_set<const Node*> deferred_;
};

}  // namespace

MemoryPlan assign_buffers(Graph& graph, Copies copies) {
  MemoryPlan plan;
  Assigner(graph, plan, copies).run();
  return plan;
}

}  // namespace tenon
