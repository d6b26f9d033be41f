// Copy elimination: the order in which copies are put to the Merger.
//
// 1. Copies that protect a value from being overwritten, last first, so that of two writers the
//    later keeps the original. These decide what is updated in place.
// 2. Values that go back into an input's buffer: carried values, state and aliases.
// 3. Copies that put a value somewhere: outputs, Concat operands and the results of branches. Last
//    first again, so that each producer sees the final place of what it feeds.
// 4. The copies around persistent collectives, once it is known whether the other side can move.
#include <algorithm>

#include "memory/merger.h"
#include "memory/partition.h"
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

/// The most that `size` can be, in terms that leave out the symbols in `late`.
std::optional<Size> bound_without(const Size& size, const std::set<std::string>& late) {
  std::set<std::string> symbols;
  collect_symbols(size, symbols);
  if (std::ranges::none_of(symbols, [&](const auto& name) { return late.contains(name); })) {
    return size;
  }
  const Atom* atom = size.as_atom();
  if (atom != nullptr && atom->kind == Atom::Kind::IfZero) {
    const std::optional<Size> a = bound_without(atom->operands[1], late);
    const std::optional<Size> b = bound_without(atom->operands[2], late);
    return a && b ? std::optional(max(*a, *b)) : std::nullopt;
  }
  return std::nullopt;
}

std::vector<const Value*> values_in(const Region& region) {
  std::vector<Value*> values = region.parameters();
  for (const Node* node : all_nodes(region)) {
    values = concatenated(std::move(values), node->outputs());
    if (node->op().form == Form::Loop)
      values = concatenated(std::move(values), node->region().parameters());
  }
  return {values.begin(), values.end()};
}

class Assigner {
 public:
  Assigner(IrGraph& graph, MemoryPlan& plan, Copies copies)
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
    for (Node* node : nodes) decide_staging(*node);
    for (int buffer = 0; buffer < std::ssize(plan_.buffers); ++buffer) {
      if (aliases().is_on_host(buffer)) plan_.buffers[buffer].kind = Buffer::Kind::Host;
    }

    for (Region* region : all_regions(graph_.body())) {
      for (Node* node : merger_.order(*region)) {
        if (node != &region->yield()) region->move(*node, region->yield());
      }
    }
  }

 private:
  Aliases& aliases() { return merger_.aliases(); }

  void try_remove(Node& node) {
    if (!staging_by(node)) decide(node);
  }

  void decide(Node& node) {
    const auto copy = plan_.copies.find(&node);
    if (copy == plan_.copies.end() || !copy->second.empty()) return;
    const Refusal refusal = eliminates_ ? merger_.remove(node) : "copy elimination is switched off";
    if (refusal) plan_.copies[&node] = *refusal;
  }

  void decide_staging(Node& node) {
    const std::optional<Staging> staging = staging_by(node);
    if (!staging || !plan_.is_kernel(node)) return;
    if (has_fixed_address(staging->outside)) return decide(node);
    const bool is_planned = plan_.buffer(staging->outside).port < 0;
    plan_.copies[&node] =
        fmt::format("it is a staging copy: {}, and {}{} moves between runs",
                    explain_binding(*staging->collective), merger_.describe(staging->outside),
                    is_planned ? ", in a dynamic region," : "");
  }

  bool has_fixed_address(const Value* value) {
    const auto is_written_statically = [&](const Value* member) {
      const Node* writer = member->producer();
      return writer == nullptr || !plan_.is_kernel(*writer) || is_static_step(*writer);
    };
    const Place& place = plan_.place(value);
    return may_be_fixed(plan_.buffer(value)) && place.layout.offset.is_constant() &&
           std::ranges::all_of(aliases().members(place.buffer), is_written_statically);
  }

  /// A carried value stays in its own buffer until it is known whether it needs a second one.
  void hold_carried(const Node& loop, bool held) {
    for (const Value* value : loop.outputs()) {
      aliases().set_movable(plan_.place(value).buffer, !held);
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
      if (form == Form::Loop) land_carried(node);
      for (std::size_t i = 0; form == Form::If && eliminates_ && i < node.output_count(); ++i) {
        merger_.leave_in_place(node, i);
      }
    }
  }

  /// One value for each content that `buffer` holds while `region` runs.
  Merger::Victims contents_of(int buffer, const Region& region) {
    Merger::Victims values;
    std::unordered_set<const Content*> seen;
    // A loop's buffer may hold many more values outside the loop than inside it.
    const std::vector<const Value*> candidates =
        region.owner() == nullptr ? aliases().members(buffer) : values_in(region);
    for (const Value* member : candidates) {
      if (plan_.place(member).buffer != buffer) continue;
      const Content& content = aliases().content(member);
      if (region.encloses(*content.region) && seen.insert(&content).second)
        values.push_back(member);
    }
    return values;
  }

  /// Tries to have `next` computed over `current`, which has the same shape.
  bool replace_in_place(const Value* next, const Value* current) {
    const Place target = plan_.place(current);
    return eliminates_ &&
           !merger_.land(*next->producer(), target, contents_of(target.buffer, *current->region()),
                         Landing::Anyhow);
  }

  /// Whether the source of `copy` starts with `current`, in some branch. The copies between the two
  /// are removed, so that all that is appended lies in one buffer.
  bool join_appends(const Node& copy, const Value* current) {
    const Value* source = copy.input();
    while (source != current && only_passes_on(source->producer()))
      source = source->producer()->input();
    const Node* producer = source->producer();
    if (producer == nullptr) return source == current;

    std::vector<Node*> inner;
    if (producer->op().form == Form::Gathering) inner = {producer->input()->producer()};
    for (std::size_t i = 0; producer->op().form == Form::If && i < producer->output_count(); ++i) {
      if (producer->output(i) != source) continue;
      for (const auto& branch : producer->regions())
        inner.push_back(branch->results()[i]->producer());
    }
    bool found = false;
    for (Node* next : inner) {
      if (!join_appends(*next, current)) continue;
      found = true;
      if (plan_.place(next->input()).buffer != plan_.place(current).buffer) try_remove(*next);
    }
    return found;
  }

  bool only_passes_on(const Node* node) const {
    if (node == nullptr) return false;
    const Form form = node->op().form;
    return form == Form::View || form == Form::Update ||
           (form == Form::Copy && !plan_.is_kernel(*node));
  }

  /// Tries to leave `current` where it is, as the start of `next`, which would have `layout`.
  bool append_in_place(const Value* next, const Value* current, const Layout& layout) {
    return !merger_.land(*next->producer(), {plan_.place(current).buffer, layout}, {current},
                         Landing::OnlyByAppending);
  }

  bool may_append(const Value* next, const Value* current) {
    return eliminates_ && aliases().content(current).overwriters.empty() &&
           join_appends(*next->producer(), current);
  }

  /// Leaves a next value that lies in another carried value's buffer there, for the loop to hand
  /// over. Returns which carried values give or take a buffer.
  std::vector<bool> hand_over_buffers(const Region& body) {
    const std::vector<Value*> carried = body.parameters();
    std::vector<bool> is_involved(carried.size());
    std::unordered_map<int, std::size_t> givers;  // by buffer
    for (std::size_t i = 0; i < carried.size(); ++i) givers[plan_.place(carried[i]).buffer] = i;
    for (std::size_t i = 0; eliminates_ && i < carried.size(); ++i) {
      Node& copy = *body.results()[i]->producer();
      const Place& source = plan_.place(copy.input());
      const auto giver = givers.find(source.buffer);
      if (giver == givers.end() || source.layout != Layout::dense(copy.input()->shape())) continue;
      if (giver->second == i || merger_.remove(copy)) continue;
      is_involved[i] = is_involved[giver->second] = true;
      givers.erase(giver);
    }
    return is_involved;
  }

  /// Failing all else, the body writes a second buffer, and the two swap after each iteration.
  void land_carried(Node& loop) {
    const std::vector<Value*> carried = loop.region().parameters();
    const std::vector<bool> changes_buffer = hand_over_buffers(loop.region());
    for (std::size_t i = 0; i < carried.size(); ++i) {
      const Value* current = carried[i];
      const Value* next = loop.region().results()[i];
      const bool keeps_shape = next->type == current->type;
      if (!changes_buffer[i] && keeps_shape && replace_in_place(next, current)) {
        aliases().tie_same(next, current);
        continue;
      }
      if (!changes_buffer[i] && !keeps_shape && may_append(next, current) &&
          !append_in_place(next, current, Layout::dense(next->shape()))) {
        append_with_room(next, current, loop.input(i));
      }
      for (const Value* value : {current, next}) {
        plan_.buffers[plan_.place(value).buffer].kind = Buffer::Kind::Heap;
      }
    }
    hold_carried(loop, false);
  }

  void land_state(std::size_t output) {
    const int input = graph_.outputs[output].input;
    const Value* current = inputs_[input];
    const Value* next = graph_.body().results()[output];
    if (next->type == current->type
            ? replace_in_place(next, current)
            : may_append(next, current) && append_with_room(next, current, nullptr)) {
      return;
    }
    Buffer& second = plan_.buffers[plan_.place(next).buffer];
    second.kind = Buffer::Kind::NextState;
    second.port = input;
  }

  /// Lays `current` out with spare room on the one axis that changes. `initial` is its first value,
  /// if a Loop carries it.
  bool append_with_room(const Value* next, const Value* current, const Value* initial) {
    const Shape& shape = current->shape();
    const int64_t axis = std::ranges::mismatch(shape, next->shape()).in1 - shape.begin();
    const auto [late, is_new] = late_symbols_.try_emplace(current->region());
    if (is_new) late->second = symbols_bound_in(*current->region());
    const std::optional<Size> needed = bound_without(next->shape()[axis], late->second);
    if (!needed || part(shape, axis + 1) != part(next->shape(), axis + 1)) return false;

    Shape roomy = shape;
    roomy[axis] = graph_.new_symbol("capacity", {0, INT64_MAX});
    const Place dense = plan_.place(current);
    const Place spacious{dense.buffer, Layout::dense(roomy)};
    std::optional<Relocation> there = aliases().plan_relocation(current, spacious);
    const std::optional<Relocation> back = aliases().plan_relocation(current, dense);
    if (!there || !back) return false;
    Node* loop = current->region()->owner();
    if (loop != nullptr) {
      there->layouts[initial] = plan_.place(initial).layout;
      aliases().bind_with(roomy[axis], loop->binds()[0]);
    }
    if (aliases().check(*there)) return false;
    aliases().relocate(*there);
    if (!append_in_place(next, current, spacious.layout)) {
      aliases().relocate(*back);
      return false;
    }
    if (loop != nullptr) {
      loop->attributes.set("binds", concatenated(loop->attributes.sizes("binds"), {roomy[axis]}));
    }
    plan_.growth[current] = {axis, roomy[axis], max(*needed, shape[axis])};
    return true;
  }

  void land_alias(std::size_t output) {
    Node& last = *graph_.body().results()[output]->producer();
    const Value* input = inputs_[graph_.outputs[output].input];
    const Place target{plan_.place(input).buffer, Layout::dense(last.output()->shape())};
    const Merger::Victims victims = contents_of(target.buffer, graph_.body());
    if (eliminates_ && !merger_.land(last, target, victims, Landing::Anyhow)) return;
    const Refusal refusal = merger_.redirect(last, target, victims);
    ensure(!refusal, "an alias cannot be written");
  }

  IrGraph& graph_;
  MemoryPlan& plan_;
  bool eliminates_;
  Merger merger_;
  std::vector<Value*> inputs_ = graph_.body().parameters();
  std::unordered_map<const Region*, std::set<std::string>> late_symbols_;
  /// The first of each alias's two copies, which waits until the second is decided.
  std::unordered_set<const Node*> deferred_;
};

}  // namespace

MemoryPlan assign_buffers(IrGraph& graph, Copies copies, Memories memories) {
  MemoryPlan plan{memories};
  Assigner(graph, plan, copies).run();
  return plan;
}

}  // namespace tenon
