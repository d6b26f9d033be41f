#include "memory/aliases.h"

#include <algorithm>
#include <utility>

#include "memory/layouts.h"
#include "support/error.h"

namespace tenon {
namespace {

using Kind = Buffer::Kind;

std::optional<Layout> unchanged(const Layout& layout) { return layout; }

bool reads_data(const Node& node, std::size_t input) {
  switch (node.op().form) {
    case Form::View:
    case Form::Gathering:
    case Form::Loop: return false;
    case Form::Update: return input != 0;
    default: return true;
  }
}

}  // namespace

Aliases::Aliases(const IrGraph& graph, MemoryPlan& plan) : graph_(graph), plan_(plan) {
  const std::vector<Node*> nodes = all_nodes(graph.body());
  plan_.places.reserve(nodes.size());
  ties_.reserve(nodes.size());
  contents_.reserve(nodes.size());
  positions_.reserve(nodes.size());
  add_inputs();
  std::unordered_set<const Region*> entered{&graph.body()};
  for (Node* node : nodes) {
    const int position = static_cast<int>(positions_.size());
    positions_[node] = position;
    // A loop binds its parameters and symbols before its first node runs.
    for (const Region* region = node->parent(); entered.insert(region).second;) {
      for (const Value* parameter : region->parameters()) add_buffer(parameter, Kind::Arena);
      if (region->owner()->op().form == Form::Loop) {
        for (const Size& symbol : region->owner()->binds())
          bindings_[symbol.str()] = {position, region->surrounding()};
      }
      region = region->surrounding();
    }
    for (const Size& symbol : node->binds())
      bindings_.emplace(symbol.str(), Binding{position, node->parent()});
    for (std::size_t i = 0; i < node->inputs().size(); ++i) {
      if (reads_data(*node, i)) content(node->input(i)).readers.push_back(node);
    }
    add_results(*node);
  }
  add_outputs();
  if (plan.memories == Memories::HostAndDevice) placement_.emplace(graph, plan);
}

int Aliases::add_buffer(const Value* owner, Kind kind, int port) {
  const int id = static_cast<int>(plan_.buffers.size());
  plan_.buffers.push_back({kind, owner, port, kind != Kind::Constant});
  members_.emplace_back();
  put(owner, {id, Layout::dense(owner->shape())});
  contents_[owner] = &all_contents_.emplace_back(Content{.region = owner->region()});
  return id;
}

void Aliases::put(const Value* value, Place place) {
  members_[place.buffer].push_back(value);
  plan_.places[value] = std::move(place);
}

void Aliases::add_inputs() {
  const std::vector<Value*> parameters = graph_.body().parameters();
  for (int i = 0; i < std::ssize(parameters); ++i) {
    plan_.buffers[add_buffer(parameters[i], Kind::Input, i)].writable = graph_.inputs[i].donated;
  }
  for (const GraphOutput& output : graph_.outputs) {
    if (output.kind == GraphOutput::Kind::Returned) continue;
    Buffer& buffer = plan_.buffers[plan_.place(parameters[output.input]).buffer];
    buffer.writable = true;
    if (output.kind == GraphOutput::Kind::State) buffer.kind = Kind::State;
  }
}

void Aliases::add_outputs() {
  for (int i = 0; i < std::ssize(graph_.outputs); ++i) {
    if (graph_.outputs[i].kind != GraphOutput::Kind::Returned) continue;
    Buffer& buffer = plan_.buffers[plan_.place(graph_.body().results()[i]).buffer];
    buffer.kind = Kind::Output;
    buffer.port = i;
  }
}

void Aliases::add_results(Node& node) {
  const Form form = node.op().form;
  if (form == Form::View) return add_view(node);
  for (const Value* output : node.outputs()) {
    add_buffer(output, form == Form::Constant ? Kind::Constant : Kind::Arena);
  }
  switch (form) {
    case Form::Copy: plan_.copies.try_emplace(&node); break;
    case Form::Update: overwrite(node.input(), node.output(), node); break;
    case Form::Gathering: attach_parts(node); break;
    case Form::If: attach_branch_results(node); break;
    case Form::Loop: attach_carried(node); break;
    default: break;
  }
}

void Aliases::add_view(const Node& view) {
  const Place& source = plan_.place(view.input());
  put(view.output(), {source.buffer, layout_of_view(view, source.layout).value()});
  contents_[view.output()] = &content(view.input());
  ties_[view.input()].push_back({view.output(), std::bind_front(layout_of_view, std::cref(view))});
  ties_[view.output()].push_back(
      {view.input(), std::bind_front(layout_under_view, std::cref(view))});
}

void Aliases::attach_parts(const Node& concat) {
  const std::vector<Index> origins = concat.op().part_origins(concat);
  for (std::size_t i = 0; i < origins.size(); ++i) {
    const auto inwards = [origin = origins[i], part = concat.input(i)](const Layout& whole) {
      return layout_of_part(whole, origin, part->shape());
    };
    attach(concat.input(i), concat.output(), inwards, {});
    merge_contents(concat.input(i), concat.output());
  }
}

void Aliases::attach_branch_results(const Node& branches) {
  for (std::size_t i = 0; i < branches.output_count(); ++i) {
    for (const auto& branch : branches.regions()) {
      attach_resized(branch->results()[i], branches.output(i));
      merge_contents(branch->results()[i], branches.output(i));
    }
  }
}

void Aliases::attach_carried(Node& loop) {
  const std::vector<Value*> parameters = loop.region().parameters();
  for (std::size_t i = 0; i < parameters.size(); ++i) {
    attach_resized(loop.output(i), parameters[i]);
    attach_resized(loop.input(i), parameters[i]);
    content(loop.input(i)).overwriters.push_back(&loop);
    content(loop.output(i)).predecessor = loop.input(i);
  }
}

void Aliases::attach(const Value* inner, const Value* outer, const LayoutMap& inwards,
                     LayoutMap outwards) {
  const Place& around = plan_.place(outer);
  const std::optional<Relocation> relocation =
      plan_relocation(inner, {around.buffer, inwards(around.layout).value()});
  ensure(relocation.has_value(), "a fresh value cannot take its place");
  relocate(relocation.value());
  ties_[outer].push_back({inner, inwards});
  ties_[inner].push_back({outer, std::move(outwards)});
}

// The two are one tensor whose sizes are spelled differently inside a region and outside it.
void Aliases::attach_resized(const Value* inner, const Value* outer) {
  if (inner->shape() == outer->shape()) return attach(inner, outer, unchanged, unchanged);
  const auto respelled = [](const Value* from, const Value* to, const Layout& layout) {
    return layout.is_dense(from->shape())
               ? std::optional(Layout{layout.offset, Layout::dense(to->shape()).strides})
               : std::nullopt;
  };
  const auto inwards = [=](const Layout& layout) {
    return respelled(outer, inner, layout)
        .value_or(layout_of_part(layout, Index(inner->rank()), inner->shape()));
  };
  attach(inner, outer, inwards, std::bind_front(respelled, inner, outer));
}

void Aliases::overwrite(const Value* old_value, const Value* new_value, Node& writer) {
  attach(new_value, old_value, unchanged, unchanged);
  content(old_value).overwriters.push_back(&writer);
  content(new_value).predecessor = old_value;
}

Content& Aliases::content(const Value* value) {
  Content*& known = contents_.at(value);
  for (; known->merged_into != nullptr; known = known->merged_into) {
    if (Content* further = known->merged_into->merged_into) known->merged_into = further;
  }
  return *known;
}

void Aliases::merge_contents(const Value* a, const Value* b) {
  Content* kept = &content(a);
  Content* merged = &content(b);
  if (kept == merged) return;
  if (kept->readers.size() < merged->readers.size()) std::swap(kept, merged);
  kept->readers = concatenated(std::move(kept->readers), merged->readers);
  kept->overwriters = concatenated(std::move(kept->overwriters), merged->overwriters);
  if (merged->region->encloses(*kept->region)) kept->region = merged->region;
  if (kept->predecessor == nullptr) kept->predecessor = merged->predecessor;
  *merged = {.merged_into = kept};
}

bool Aliases::is_movable(int buffer) const {
  return plan_.buffers[buffer].kind == Kind::Arena && !held_.contains(buffer);
}

void Aliases::set_movable(int buffer, bool movable) {
  if (movable) {
    held_.erase(buffer);
  } else {
    held_.insert(buffer);
  }
}

bool Aliases::may_repeat(const Value* value) const {
  for (const Node* node = value->producer(); node != nullptr; node = node->input()->producer()) {
    if (node->op().repeats_elements) return true;
    const bool is_removed_copy = node->op().form == Form::Copy && !plan_.copies.contains(node);
    if (node->op().form != Form::View && !is_removed_copy) break;
  }
  return false;
}

const Node* Aliases::refuses_strides(const Value* value, const Layout& layout) const {
  if (layout.is_dense(value->shape())) return nullptr;
  const Node* producer = value->producer();
  const bool is_written = producer != nullptr && plan_.is_kernel(*producer);
  if (is_written && !satisfies(layout, value->shape(), result_strides_needed(*producer))) {
    return producer;
  }
  const auto use = std::ranges::find_if(value->uses(), [&](const Use& use) {
    return !satisfies(layout, value->shape(), strides_needed(*use.user, use.operand));
  });
  return use == value->uses().end() ? nullptr : use->user;
}

bool Aliases::is_bound_in_time(const Value* value, const Layout& layout) const {
  if (bindings_.empty() || value->producer() == nullptr) return true;
  std::set<std::string> symbols;
  collect_symbols(layout.offset, symbols);
  for (const Size& stride : layout.strides) collect_symbols(stride, symbols);
  return std::ranges::all_of(symbols, [&](const std::string& symbol) {
    const auto bound = bindings_.find(symbol);
    return bound == bindings_.end() ||
           (bound->second.position <= positions_.at(value->producer()) &&
            bound->second.scope->encloses(*value->region()));
  });
}

std::optional<Relocation> Aliases::plan_relocation(const Value* value, const Place& target) const {
  const Place& now = plan_.place(value);
  const bool fills_buffer = now.layout == Layout::dense(value->shape()) &&
                            value->type.count() == plan_.buffers[now.buffer].owner->type.count();
  if (fills_buffer && now.layout == target.layout && now.buffer != target.buffer) {
    return Relocation{now.buffer, target.buffer};
  }
  Relocation relocation{now.buffer, target.buffer, {{value, target.layout}}};
  for (std::vector<const Value*> pending{value}; !pending.empty();) {
    const Value* next = pending.back();
    pending.pop_back();
    const auto ties = ties_.find(next);
    if (ties == ties_.end()) continue;
    for (const Tie& tie : ties->second) {
      if (relocation.layouts.contains(tie.other) || !tie.layout_of_other) continue;
      if (std::optional<Layout> layout = tie.layout_of_other(relocation.layouts.at(next))) {
        relocation.layouts.emplace(tie.other, *std::move(layout));
        pending.push_back(tie.other);
      }
    }
  }
  if (relocation.layouts.size() != members_[relocation.from].size()) return std::nullopt;
  return relocation;
}

Refusal Aliases::separates(int a, int b) const {
  return placement_ ? placement_->separates(a, b) : std::nullopt;
}

Refusal Aliases::check(const Relocation& relocation) const {
  if (Refusal refusal = separates(relocation.from, relocation.to)) return refusal;
  if (relocation.layouts.empty()) return std::nullopt;
  for (const Value* value : members_[relocation.from]) {
    const Layout& layout = relocation.layouts.at(value);
    if (const Node* kernel = refuses_strides(value, layout)) {
      return kernel->label() + " cannot work with the strides that it would have";
    }
    if (!is_bound_in_time(value, layout)) {
      return "its place is not known yet when " + value->producer()->label() + " runs";
    }
  }
  return std::nullopt;
}

void Aliases::bind_with(const Size& symbol, const Size& other) {
  bindings_[symbol.str()] = bindings_.at(other.str());
}

void Aliases::relocate(const Relocation& relocation) {
  int from = relocation.from;
  int to = relocation.to;
  if (placement_) placement_->join(from, to);
  // Renumbering the smaller side keeps a long chain of regions from costing its square.
  if (relocation.layouts.empty() && members_[from].size() > members_[to].size()) {
    plan_.buffers[from] = plan_.buffers[to];
    set_movable(from, !held_.contains(to));
    std::swap(from, to);
  }
  for (const Value* value : std::exchange(members_[from], {})) {
    Place& place = plan_.places.at(value);
    place.buffer = to;
    if (!relocation.layouts.empty()) place.layout = relocation.layouts.at(value);
    members_[to].push_back(value);
  }
}

void Aliases::tie_same(const Value* a, const Value* b) {
  ties_[a].push_back({b, unchanged});
  ties_[b].push_back({a, unchanged});
}

void Aliases::remove(const Node& copy) {
  ensure(plan_.place(copy.input()) == plan_.place(copy.output()), "removed a copy that moves data");
  plan_.copies.erase(&copy);
  tie_same(copy.input(), copy.output());
}

}  // namespace tenon
