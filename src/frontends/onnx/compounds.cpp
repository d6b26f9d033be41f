#include "frontends/onnx/compounds.h"

#include <algorithm>
#include <array>

#include "frontends/onnx/terms.h"
#include "support/error.h"
#include "support/item_row.h"

namespace tenon::onnx {
namespace {

using Ranks = Kind::Ranks;

bool is_made_by(std::string_view op, const Value* value) {
  return value->producer() != nullptr && value->producer()->is(op);
}

Kind tensor_kind(const Value& tensor) {
  Kind kind{tensor.dtype(), Ranks::One, tensor.shape()};
  if (constants_in(kind.shape)) return kind;
  const Region* body = tensor.region();
  while (body->surrounding() != nullptr) body = body->surrounding();
  std::set<std::string> known_everywhere;
  for (const Value* input : body->parameters()) {
    for (const Size& size : input->shape()) collect_symbols(size, known_everywhere);
  }
  for (Size& size : kind.shape) {
    std::set<std::string> symbols;
    collect_symbols(size, symbols);
    if (!std::ranges::includes(known_everywhere, symbols)) size = any_size;
  }
  return kind;
}

Term zeros(Builder& builder, DType dtype, const Shape& shape) {
  return expand({builder, builder.scalar(dtype, 0)}, shape);
}

/// The parts of a sequence with no items, or what lies in an optional tensor that is empty.
Terms filler(Builder& builder, const Kind& kind) {
  if (kind.is_sequence) {
    return terms_of(builder, {builder.constant(Tensor(kind.dtype, {0})),
                              builder.constant(Tensor(DType::I64, {0, ItemRow::columns}))});
  }
  Shape shape = kind.shape;
  std::ranges::replace(shape, Size(any_size), Size(0));
  return {zeros(builder, kind.dtype, shape)};
}

/// Packs where the sequence was made, so that a loop that reads it does not do so again and again.
std::vector<Value*> pack(IrGraph& graph, Node& sequence) {
  Builder builder(graph, sequence, sequence.origins);
  Terms elements;
  Terms rows;
  Size start = 0;
  for (const Term& item : terms_of(builder, sequence.inputs())) {
    elements.push_back(flat(item));
    rows.push_back(item_row(builder, start, item.shape()));
    start += item.type().count();
  }
  return {concat(elements, 0), concat(rows, 0)};
}

Terms content_parts(const Term& content) {
  if (!is_compound(content)) return {content};
  if (std::optional<Terms> parts = held_by("PackedSequence", content)) return *std::move(parts);
  return terms_of(content.builder(), pack(content.builder().graph(), *content.value()->producer()));
}

std::set<int64_t> ranks_of(const Kind& tensor) {
  return tensor.ranks == Ranks::One ? std::set{std::ssize(tensor.shape)} : tensor.possible_ranks;
}

Kind common_tensor_kind(const Kind& a, const Kind& b) {
  std::set<int64_t> ranks = ranks_of(a);
  ranks.merge(ranks_of(b));
  // A tensor of one rank is its own part, and If and Loop check those.
  return ranks.size() == 1 ? a
                           : Kind{.dtype = a.dtype, .ranks = Ranks::Many, .possible_ranks = ranks};
}

Terms parts_with_rank(const Term& tensor, int64_t highest) {
  const std::optional<Terms> parts = held_by("SeveralRanks", tensor);
  if (parts) return {with_rank(parts->at(0), highest), parts->at(1)};
  return {with_rank(tensor, highest),
          tensor.term(tensor.builder().sizes(DType::I64, {}, {tensor.rank()}))};
}

int64_t part_count(const Kind& kind) {
  return (kind.is_sequence || !kind.possible_ranks.empty() ? 2 : 1) + (kind.is_optional ? 1 : 0);
}

}  // namespace

bool is_compound(const Value* value) {
  return std::ranges::any_of(
      std::array{"Sequence", "PackedSequence", "Optional", "Maps", "Map", "SeveralRanks"},
      [&](const char* holder) { return is_made_by(holder, value); });
}

std::optional<Terms> held_by(std::string_view holder, const Term& value) {
  if (!is_made_by(holder, value)) return std::nullopt;
  return terms_of(value.builder(), value.value()->producer()->inputs());
}

Kind kind_of(const Value* value) {
  if (!is_compound(value)) return tensor_kind(*value);
  const Node& holder = *value->producer();
  if (holder.is("Maps")) fail("maps can only be an output of the model");
  if (holder.is("Map")) fail("only DictVectorizer and CastMap can read a map");
  if (holder.is("SeveralRanks")) {
    Kind kind{holder.input(0)->dtype(), Ranks::Many};
    for (const Size& rank : holder.attributes.sizes("ranks"))
      kind.possible_ranks.insert(rank.constant());
    return kind;
  }
  if (holder.is("PackedSequence")) {
    return {holder.input(0)->dtype(), static_cast<Ranks>(holder.attributes.integer("ranks")),
            holder.attributes.sizes("shape"), true};
  }
  if (holder.is("Optional")) {
    Kind kind = kind_of(holder.input(1));
    if (holder.attributes.integer("vacant") != 0)
      kind = {.dtype = kind.dtype, .is_sequence = kind.is_sequence};
    kind.is_optional = true;
    return kind;
  }
  Kind kind{.dtype = holder.attributes.dtype("dtype"), .is_sequence = true};
  for (const Value* item : holder.inputs()) {
    Kind other = tensor_kind(*item);
    other.is_sequence = true;
    kind = common_kind(kind, other);
  }
  return kind;
}

Kind common_kind(const Kind& a, const Kind& b) {
  if (a.is_sequence != b.is_sequence) fail("a value is a sequence on one path, and not on another");
  if (!a.is_sequence && !a.is_optional && !b.is_optional) return common_tensor_kind(a, b);
  if (!a.possible_ranks.empty() || !b.possible_ranks.empty())
    fail("an optional tensor must have one rank");
  Kind kind = a.ranks == Ranks::None && b.ranks != Ranks::None ? b : a;
  kind.is_optional = a.is_optional || b.is_optional;
  if (a.ranks == Ranks::None || b.ranks == Ranks::None) return kind;
  if (a.dtype != b.dtype) fail("cannot mix {} with {}", name_of(a.dtype), name_of(b.dtype));
  if (a.ranks != b.ranks || a.shape.size() != b.shape.size()) {
    if (!kind.is_sequence)
      fail("an optional tensor has the ranks {} and {}", a.shape.size(), b.shape.size());
    kind.ranks = Ranks::Many;
    kind.shape.clear();
  }
  for (std::size_t axis = 0; axis < kind.shape.size(); ++axis) {
    if (a.shape[axis] != b.shape[axis]) kind.shape[axis] = any_size;
  }
  return kind;
}

Terms parts_of(const Term& value, const Kind& kind) {
  if (!kind.possible_ranks.empty()) return parts_with_rank(value, *kind.possible_ranks.rbegin());
  Builder& builder = value.builder();
  const std::optional<Terms> optional = held_by("Optional", value);
  Terms parts = kind_of(value).ranks == Ranks::None
                    ? filler(builder, kind)
                    : content_parts(optional ? optional->at(1) : value);
  if (kind.is_optional) {
    parts.push_back(optional ? optional->at(0) : value.term(builder.scalar(DType::Bool, 1)));
  }
  return parts;
}

Term from_parts(const Terms& parts, const Kind& kind) {
  if (const std::set<int64_t>& ranks = kind.possible_ranks; !ranks.empty())
    return call("SeveralRanks", parts, {{"ranks", Shape(ranks.begin(), ranks.end())}});
  Term value = parts[0];
  if (kind.is_sequence) {
    value = call("PackedSequence", {parts[0], parts[1]},
                 {{"ranks", Size(static_cast<int64_t>(kind.ranks))}, {"shape", kind.shape}});
  }
  if (!kind.is_optional) return value;
  return call("Optional", {parts.back(), value},
              {{"vacant", Size(kind.ranks == Ranks::None ? 1 : 0)}});
}

Terms parts_of(const Terms& values, const std::vector<Kind>& kinds) {
  Terms parts;
  for (std::size_t i = 0; i < values.size(); ++i) {
    parts = concatenated(std::move(parts), parts_of(values[i], kinds[i]));
  }
  return parts;
}

Terms from_parts(const Terms& parts, const std::vector<Kind>& kinds) {
  Terms values;
  int64_t next = 0;
  for (const Kind& kind : kinds) {
    values.push_back(from_parts(part(parts, next, next + part_count(kind)), kind));
    next += part_count(kind);
  }
  return concatenated(std::move(values), part(parts, next));
}

bool has_several_ranks(const Value* value) { return is_made_by("SeveralRanks", value); }

Term with_one_rank(Call& node, const Term& value) {
  const Kind kind = kind_of(value);
  const Terms parts = parts_of(value, kind);
  const int64_t rank = node.decide_among(node.size(parts[1]),
                                         {kind.possible_ranks.begin(), kind.possible_ranks.end()});
  return reshape(parts[0], part(parts[0].shape(), parts[0].rank() - rank));
}

Term with_highest_rank(Scope& scope, const Term& value, std::string_view role) {
  if (!has_several_ranks(value)) return value;
  const Terms parts = parts_of(value, kind_of(value));
  const Size rank = read_sizes(scope, parts[1])[0];
  value.builder().require(
      {equals(rank, parts[0].rank()), Message("{} must always have rank {}, and here it has {}",
                                              role, Size(parts[0].rank()), rank)});
  return parts[0];
}

Term sequence_of(Builder& builder, DType dtype, const Terms& items) {
  if (!items.empty()) dtype = items[0].dtype();
  for (const Term& item : items) {
    if (is_compound(item)) fail("the items of a sequence must be tensors");
    if (item.dtype() != dtype) fail("cannot mix {} with {}", name_of(dtype), name_of(item.dtype()));
  }
  return {builder,
          builder.node("Sequence", {items.begin(), items.end()}, {{"dtype", dtype}}).output()};
}

void check_item_rank(int64_t rank) {
  if (rank > ItemRow::max_rank) {
    fail("an item of this sequence has rank {}; the limit is {}", rank, ItemRow::max_rank);
  }
}

Term item_row(Builder& builder, const Size& start, const Shape& shape) {
  check_item_rank(std::ssize(shape));
  Shape row = concatenated({start, std::ssize(shape)}, shape);
  row.resize(ItemRow::columns, 0);
  return {builder, builder.sizes(DType::I64, {1, ItemRow::columns}, row)};
}

Term empty_optional(Builder& builder, Kind kind) {
  kind.is_optional = true;
  return from_parts(concatenated(filler(builder, kind), {zeros(builder, DType::Bool, {})}), kind);
}

Term content_of(Call& node, const Term& value) {
  const std::optional<Terms> optional = held_by("Optional", value);
  if (!optional) return value;
  if (!kind_of(value).is_sequence && kind_of(value).ranks == Ranks::None)
    fail("the optional is empty");
  node.require(non_zero(node.size(optional->at(0))), "the optional is empty");
  return optional->at(1);
}

}  // namespace tenon::onnx
