#include "memory/merger.h"

#include <algorithm>

#include "ir/editing.h"
#include "support/error.h"
#include "support/text.h"
#include "tenon/ir/op.h"

namespace tenon {
namespace {

bool is_branch_result(const Value* value) {
  const Node* owner = value->region()->owner();
  return owner != nullptr && owner->op().form == Form::If && value->uses().size() == 1 &&
         value->uses()[0].user == &value->region()->yield();
}

}  // namespace

std::string Merger::describe(const Value* value) const {
  const Buffer& buffer = plan_.buffer(value);
  switch (buffer.kind) {
    case Buffer::Kind::Constant: return "a constant";
    case Buffer::Kind::Input: return "the input " + quote(graph_.inputs[buffer.port].name);
    case Buffer::Kind::Output: return "the output " + quote(graph_.outputs[buffer.port].name);
    case Buffer::Kind::State:
    case Buffer::Kind::NextState: return "the state " + quote(graph_.inputs[buffer.port].name);
    default: break;
  }
  const Node* producer = buffer.owner->producer();
  return producer == nullptr ? "a value carried by " + buffer.owner->region()->owner()->label()
                             : "the buffer of " + producer->label();
}

Refusal Merger::conclude(Refusal refusal) {
  if (refusal) {
    hazards_.roll_back();
  } else {
    hazards_.commit();
  }
  return refusal;
}

Refusal Merger::plan_move(const Value* value, const Place& target, Move& move) const {
  const int from = plan_.place(value).buffer;
  std::optional<Relocation> relocation;
  if (aliases_.is_movable(from) && from != target.buffer) {
    relocation = aliases_.plan_relocation(value, target);
  }
  if (!relocation) return "it cannot be in two places, and already lies in " + describe(value);
  if (Refusal refusal = aliases_.check(*relocation)) return refusal;
  move = {.relocation = *std::move(relocation)};
  return std::nullopt;
}

Refusal Merger::plan_source_move(Node& copy, const Place& target, const Victims& victims,
                                 Move& move) {
  if (Refusal refusal = plan_move(copy.input(), target, move)) return refusal;
  for (const Value* member : aliases_.members(move.relocation.from)) {
    if (!copy.parent()->encloses(*member->region())) {
      return "it is computed outside " + copy.parent()->owner()->label();
    }
  }
  return plan_writes(victims, move);
}

/// A later operand of a Concat whose first operand is already in place goes into spare room.
bool Merger::is_appended(const Value* value, const Relocation& relocation) const {
  if (value->uses().size() != 1) return false;
  const auto [concat, operand] = value->uses()[0];
  if (concat->op().form != Form::Gathering || operand == 0) return false;
  const Value* source = concat->input()->producer()->input();
  const Value* whole = plan_.buffers[relocation.to].owner;
  return plan_.place(source) == relocation.place(plan_, concat->input()) &&
         source->type.count() == whole->type.count() && plan_.place(source).layout.offset == 0 &&
         whole->producer() == nullptr;
}

Refusal Merger::plan_writes(const Victims& victims, Move& move) {
  if (victims.empty()) return std::nullopt;
  const Relocation& relocation = move.relocation;
  for (const Value* member : aliases_.members(relocation.from)) {
    Node* writer = member->producer();
    if (writer == nullptr || !plan_.is_kernel(*writer) || writer->op().form == Form::Update ||
        is_appended(member, relocation)) {
      continue;
    }
    if (writer->op().form == Form::Copy &&
        relocation.place(plan_, writer->input()) == relocation.place(plan_, member)) {
      const auto clashes = [&](Node* rival) { return !are_exclusive(rival, writer); };
      if (is_pinned(*writer) ||
          std::ranges::any_of(aliases_.content(writer->input()).overwriters, clashes)) {
        return "the old value is overwritten while it is still needed";
      }
      move.idle_copies.push_back(writer);
      if (aliases_.content(member).overwriters.empty()) continue;
    }
    if (Refusal refusal = hazards_.overwrite(victims, *writer, relocation)) return refusal;
    move.writers.push_back(writer);
  }
  return std::nullopt;
}

void Merger::apply(const Move& move, const Victims& victims) {
  aliases_.relocate(move.relocation);
  for (const Node* copy : move.idle_copies) aliases_.remove(*copy);
  for (Node* writer : move.writers) {
    if (writer->op().form == Form::Copy) victims_[writer] = concatenated(victims_[writer], victims);
    for (const Value* victim : victims) aliases_.content(victim).overwriters.push_back(writer);
  }
}

void Merger::join(const Node& copy) {
  aliases_.remove(copy);
  aliases_.merge_contents(copy.input(), copy.output());
}

/// Why a copy whose result could lie anywhere cannot lie on its source.
std::string Merger::strides_refusal(const Node& copy) const {
  const std::optional<Relocation> relocation =
      aliases_.plan_relocation(copy.output(), plan_.place(copy.input()));
  const std::vector<Use>& uses = copy.output()->uses();
  return (relocation ? aliases_.check(*relocation) : std::nullopt)
      .value_or(uses.front().user->label() + " leads to a view that its strides cannot express");
}

Refusal Merger::remove(Node& copy) {
  if (is_pinned(copy)) return "it is pinned";
  const Place source = plan_.place(copy.input());
  const Place result = plan_.place(copy.output());
  if (Refusal refusal = aliases_.separates(source.buffer, result.buffer)) return refusal;
  const Victims victims = victims_.contains(&copy) ? victims_[&copy] : Victims();
  if (Refusal refusal = hazards_.share(copy)) return conclude(refusal);

  Move move;
  // The other branch writes the same buffer, and a copy with victims has its place already.
  const bool has_place = is_branch_result(copy.output()) || !victims.empty();
  const auto onto_source = [&] { return !has_place && !plan_move(copy.output(), source, move); };
  // Moving the smaller buffer keeps a long chain of copies from costing its square.
  const bool result_is_smaller =
      aliases_.members(result.buffer).size() <= aliases_.members(source.buffer).size();
  if (!result_is_smaller || !onto_source()) {
    const Refusal source_stays = plan_source_move(copy, result, victims, move);
    if (source_stays && (result_is_smaller || !onto_source())) {
      const bool is_free = !has_place && aliases_.is_movable(result.buffer) &&
                           result.buffer != source.buffer &&
                           plan_.buffer(copy.output()).owner == copy.output();
      return conclude(is_free ? strides_refusal(copy)
                              : fmt::format("it must go into {}, but {}", describe(copy.output()),
                                            *source_stays));
    }
  }
  apply(move, victims);
  join(copy);
  return conclude(std::nullopt);
}

Refusal Merger::land(Node& copy, const Place& target, const Victims& victims, Landing landing) {
  Move result;
  Move source;
  Refusal refusal = plan_move(copy.output(), target, result);
  if (!refusal) refusal = hazards_.share(copy);
  const bool is_there = plan_.place(copy.input()) == target && landing == Landing::Anyhow;
  if (!refusal && !is_there) {
    refusal = plan_source_move(copy, target, victims, source);
    if (!refusal && landing == Landing::OnlyByAppending && source.idle_copies.empty()) {
      refusal = "it changes its shape";
    }
  }
  if (refusal) return conclude(refusal);
  aliases_.relocate(result.relocation);
  source.relocation.to = plan_.place(copy.output()).buffer;
  if (!is_there) apply(source, victims);
  join(copy);
  return conclude(std::nullopt);
}

Refusal Merger::redirect(Node& copy, const Place& target, const Victims& victims) {
  Move move;
  Refusal refusal = plan_move(copy.output(), target, move);
  if (!refusal) refusal = plan_writes(victims, move);
  if (!refusal) apply(move, victims);
  return conclude(refusal);
}

const Value* Merger::overwritten_outside(const Value* value, const Region& branch) {
  if (!branch.encloses(*aliases_.content(value).region)) return nullptr;
  while (value != nullptr && branch.encloses(*aliases_.content(value).region)) {
    value = aliases_.content(value).predecessor;
  }
  return value;
}

void Merger::leave_in_place(Node& branches, std::size_t result) {
  Node* updating = branches.region(0).results()[result]->producer();
  Node* other = branches.region(1).results()[result]->producer();
  if (updating->input()->type != other->input()->type) return;
  const Value* outer = overwritten_outside(updating->input(), *updating->parent());
  if (outer == nullptr) {
    std::swap(updating, other);
    outer = overwritten_outside(updating->input(), *updating->parent());
  }
  const Place target = plan_.place(updating->input());
  if (outer == nullptr || plan_.place(outer).buffer != target.buffer ||
      aliases_.may_repeat(updating->input())) {
    return;
  }

  Move move;
  if (plan_move(updating->output(), target, move) || hazards_.share(*updating)) {
    return hazards_.roll_back();
  }
  const bool both_update = plan_.place(other->input()) == target &&
                           overwritten_outside(other->input(), *other->parent()) != nullptr;
  if (both_update) {
    if (conclude(hazards_.share(*other))) return;
  } else {
    const auto clashes = [&](Node* rival) { return !are_exclusive(rival, other); };
    if (std::ranges::any_of(aliases_.content(outer).overwriters, clashes) ||
        hazards_.overwrite({outer}, *other, move.relocation)) {
      return hazards_.roll_back();
    }
    hazards_.commit();
    move.writers = {other};
    if (plan_.place(other->input()) == target) move.idle_copies = {other};
  }
  apply(move, {outer});
  join(*updating);
  if (both_update) join(*other);
}

}  // namespace tenon
