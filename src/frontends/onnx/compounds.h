// Sequences, optionals, maps, and tensors whose rank the run decides. While a model is imported,
// each is a node over its parts, and wherever one enters or leaves a region, it does so as plain
// tensors.
//
// A sequence of known length is a list of values, and costs nothing. Any other is packed, as
// support/item_row.h describes.
#pragma once

#include "frontends/onnx/call.h"

namespace tenon::onnx {

/// Stands in a `Kind` for a size that is not the same in all its tensors.
inline constexpr int64_t any_size = -1;

/// What is known of a value, and so which parts it has.
struct Kind {
  /// How many ranks occur among the tensors in it.
  enum class Ranks : std::uint8_t { None, One, Many };

  DType dtype = DType::F32;
  Ranks ranks = Ranks::None;
  /// For one rank. It mentions only the symbols of the model's inputs, which every region knows.
  Shape shape;
  bool is_sequence = false;
  bool is_optional = false;
  /// Of a tensor that has many.
  std::set<int64_t> possible_ranks;

  bool operator==(const Kind&) const = default;
};

/// Whether it is anything but a tensor of one rank.
bool is_compound(const Value* value);
/// The inputs of the node that holds `value` together, if that node is a `holder`.
std::optional<Terms> held_by(std::string_view holder, const Term& value);

Kind kind_of(const Value* value);
/// The narrowest kind that has room for both.
Kind common_kind(const Kind& a, const Kind& b);

/// The tensor or the elements, then a sequence's table or a tensor's rank, then an optional's
/// presence.
Terms parts_of(const Term& value, const Kind& kind);
Term from_parts(const Terms& parts, const Kind& kind);
/// The same for several values, whose parts follow one another.
Terms parts_of(const Terms& values, const std::vector<Kind>& kinds);
/// Parts beyond those of `kinds` are passed on as they are.
Terms from_parts(const Terms& parts, const std::vector<Kind>& kinds);

bool has_several_ranks(const Value* value);
/// Of such a tensor, decides which it has.
Term with_one_rank(Call& node, const Term& value);
/// Where only one rank will do, a run in which such a tensor has not its highest fails. Any other
/// value stays as it is.
Term with_highest_rank(Scope& scope, const Term& value, std::string_view role);

Term sequence_of(Builder& builder, DType dtype, const Terms& items);
/// Refuses a rank that a sequence's table has no room for.
void check_item_rank(int64_t rank);
/// A sequence's row for an item of `shape` that lies at `start`, as a table of one row.
Term item_row(Builder& builder, const Size& start, const Shape& shape);
Term empty_optional(Builder& builder, Kind kind);
/// What is in an optional, which must not be empty. Anything else is its own content.
Term content_of(Call& node, const Term& value);

}  // namespace tenon::onnx
