#include "memory/checker/footprints.h"

#include <algorithm>
#include <array>
#include <deque>
#include <utility>

#include "memory/checker/checker.h"
#include "tenon/ir/op.h"

namespace tenon {

Footprints::Footprints(const IrGraph& graph, const MemoryPlan& plan) : plan_(plan) {
  for (const Node* node : all_nodes(graph.body())) add(*node);
  for (const auto& [value, wholes] : std::exchange(inside_, {})) {
    std::vector<Inside>& merged = inside_[representative(value)];
    merged.insert(merged.end(), wholes.begin(), wholes.end());
  }
}

const Value* Footprints::representative(const Value* value) {
  const Value* root = value;
  while (same_as_.contains(root)) root = same_as_[root];
  while (value != root) value = std::exchange(same_as_[value], root);
  return root;
}

// Sizes may be spelled differently on the two sides of a region's edge. Both sides are then dense,
// or use the same strides.
void Footprints::require_same_start(const Node& node, const Value* a, const Value* b) const {
  const Place& x = plan_.place(a);
  const Place& y = plan_.place(b);
  const Index index = index_over(a->shape());
  const bool both_dense = x.layout.is_dense(a->shape()) && y.layout.is_dense(b->shape());
  if (x.buffer != y.buffer || x.layout.offset != y.layout.offset ||
      (!both_dense && x.layout.address(index) != y.layout.address(index))) {
    reject_plan(node, "needs two values to be in one place, and they are not");
  }
}

void Footprints::require_same(const Node& node, const Value* a, const Value* b) {
  require_same_start(node, a, b);
  if (representative(a) != representative(b)) same_as_[representative(b)] = representative(a);
}

// A Loop spreads such a value out as it makes room in it.
void Footprints::require_dense_start(const Node& loop, const Value* initial,
                                     const Value* carried) const {
  if (plan_.place(initial) != Place{plan_.place(carried).buffer, Layout::dense(initial->shape())}) {
    reject_plan(loop, "needs a value that grows to start dense, in a buffer of its own");
  }
}

void Footprints::add(const Node& node) {
  const Form form = node.op().form;
  if (form == Form::View) add_view(node);
  if (form == Form::Gathering) add_parts(node);
  if (form == Form::Update || (form == Form::Copy && !plan_.is_kernel(node))) {
    require_same(node, node.input(), node.output());
    if (repeats(node.input())) repeating_.insert(node.output());
  }
  for (std::size_t i = 0; form == Form::If && i < node.output_count(); ++i) {
    for (const auto& branch : node.regions()) {
      const Value* result = branch->results()[i];
      if (result->type == node.output(i)->type) {
        require_same(node, result, node.output(i));
      } else {
        require_same_start(node, result, node.output(i));
        inside_[result].push_back({node.output(i), nullptr, 0});
      }
      // The other branch, and whatever updates the result, would write with the same strides.
      if (repeats(result)) reject_plan(node, "leaves a result in a broadcast");
    }
  }
  const auto parameters = form == Form::Loop ? node.region().parameters() : std::vector<Value*>();
  for (std::size_t i = 0; i < parameters.size(); ++i) {
    if (plan_.growth.contains(parameters[i])) {
      require_dense_start(node, node.input(i), parameters[i]);
    } else {
      require_same(node, node.input(i), parameters[i]);
    }
    require_same(node, node.output(i), parameters[i]);
    const Value* next = node.region().results()[i];
    if (plan_.place(next) == plan_.place(parameters[i]) && next->type == parameters[i]->type) {
      require_same(node, next, parameters[i]);
    }
  }
}

void Footprints::add_view(const Node& view) {
  const Value* source = view.input();
  const Value* result = view.output();
  const Layout& from = plan_.place(source).layout;
  const Layout& to = plan_.place(result).layout;
  const Index index = index_over(result->shape());
  const Index source_index = view.op().source_index(view, index);
  const bool same_order = from.is_dense(source->shape()) && to.is_dense(result->shape()) &&
                          from.offset + flatten(source_index, source->shape()) ==
                              to.offset + flatten(index, result->shape());
  const Index back = index_over(source->shape());
  const bool agrees = result->type.count() == 0 || same_order ||
                      to.address(index) == from.address(source_index) ||
                      (view.op().result_index &&
                       from.address(back) == to.address(view.op().result_index(view, back)));
  if (!agrees || plan_.place(source).buffer != plan_.place(result).buffer) {
    reject_plan(view, "is a view that does not lie where its index map says");
  }
  const bool may_repeat = view.op().repeats_elements &&
                          flatten(source_index, source->shape()) != flatten(index, result->shape());
  if (may_repeat || repeats(source)) repeating_.insert(result);
  const bool shows_each_once = !may_repeat && result->type.count() == source->type.count();
  if (view.op().result_index || shows_each_once) {
    same_as_[result] = representative(source);
  } else {
    inside_[result].push_back({source, nullptr, 0});
  }
}

void Footprints::add_parts(const Node& concat) {
  const Place& whole = plan_.place(concat.output());
  const std::vector<Index> origins = concat.op().part_origins(concat);
  for (std::size_t i = 0; i < origins.size(); ++i) {
    const Value* operand = concat.input(i);
    const Index index = index_over(operand->shape());
    const Size expected =
        whole.layout.address(origins[i]) + whole.layout.address(index) - whole.layout.offset;
    if (plan_.place(operand).buffer != whole.buffer ||
        plan_.place(operand).layout.address(index) != expected) {
      reject_plan(concat, "has an operand that is not inside its result");
    }
    inside_[operand].push_back({concat.output(), &concat, i});
  }
}

Footprints::Slot Footprints::find_slot(const Value* value, const Node* concat) {
  std::vector<const Value*> found{representative(value)};
  std::set<const Value*> seen{found[0]};
  // A short climb is enough, since finding nothing only makes the caller look more closely.
  constexpr std::size_t max_steps = 32;
  for (std::size_t i = 0; i < std::min(found.size(), max_steps); ++i) {
    const auto wholes = inside_.find(found[i]);
    if (wholes == inside_.end()) continue;
    for (const Inside& inside :
         std::span(wholes->second).first(std::min(wholes->second.size(), max_steps))) {
      if (inside.concat != nullptr && (concat == nullptr || concat == inside.concat)) {
        return {inside.concat, inside.operand};
      }
      if (seen.insert(representative(inside.whole)).second)
        found.push_back(representative(inside.whole));
    }
  }
  return {};
}

// Climbs from both values in turn, so that close relatives are found without walking a long chain.
bool Footprints::are_disjoint(const Value* a, const Value* b) {
  if (a->type.count() == 0 || b->type.count() == 0) return true;
  if (representative(a) == representative(b)) return false;
  struct Climb {
    std::deque<const Value*> pending;
    std::set<const Value*> seen;
    std::multimap<const Node*, std::size_t> operands;
  };
  std::array climbs{Climb{{representative(a)}}, Climb{{representative(b)}}};
  for (std::size_t turn = 0; !climbs[0].pending.empty() || !climbs[1].pending.empty(); turn ^= 1) {
    Climb& climb = climbs.at(turn);
    if (climb.pending.empty()) continue;
    const auto wholes = inside_.find(climb.pending.front());
    climb.pending.pop_front();
    if (wholes == inside_.end()) continue;
    for (const auto& [whole, concat, operand] : wholes->second) {
      const auto [first, last] = climbs.at(turn ^ 1).operands.equal_range(concat);
      const std::size_t mine = operand;
      if (std::any_of(first, last, [&](const auto& other) { return other.second != mine; }))
        return true;
      if (concat != nullptr) climb.operands.emplace(concat, operand);
      if (climb.seen.insert(representative(whole)).second)
        climb.pending.push_back(representative(whole));
    }
  }
  return false;
}

}  // namespace tenon
