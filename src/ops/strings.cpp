// The operators that read or make the text of strings. All others move and compare their numbers.
#include "ops/builtin.h"
#include "support/error.h"

namespace tenon {
namespace {

using Kind = AttributeKind;

constexpr DTypeSet i32{DType::I32};
constexpr DTypeSet widest{DType::F64, DType::I64, DType::U64};

/// Only a run has the text behind the numbers, so, like random values, these are never folded.
Definition string_op(Registry& ops, const char* name, const char* kernel, DTypeSet input) {
  return ops.op(name).input("X", input).random().host(kernel);
}

auto each_gives(DType dtype) {
  return [dtype](Inference& in) { in.result(dtype, in.shape()); };
}

void require_shape(const Inference& in, std::size_t input, const Shape& shape) {
  if (in.shape(input) == shape) return;
  fail("{} should have the shape {}", in.type(input).str(), list_text(shape));
}

/// An empty delimiter stands for runs of whitespace, and a negative `max_splits` for no limit.
Definition splitting(Definition op) {
  return op.attribute("delimiter", Kind::String).attribute("max_splits", Kind::Int);
}

}  // namespace

void define_string_operators(Registry& ops) {
  string_op(ops, "JoinStrings", "join_strings", string_ids)
      .input("Y", "X")
      .infer([](Inference& in) {
        require_shape(in, 1, in.shape());
        in.results.push_back(in.type());
      });

  splitting(string_op(ops, "CountPieces", "count_pieces", string_ids))
      .infer(each_gives(DType::I64));

  // A row of `width` pieces for each string, filled up with empty ones.
  splitting(string_op(ops, "SplitStrings", "split_strings", string_ids))
      .attribute("width", Kind::Int)
      .infer([](Inference& in) {
        in.result(in.dtype(), {in.type().count(), in.attributes.size("width")});
      });

  // Replaces each character that is in the sorted list `from`.
  string_op(ops, "MapCharacters", "map_characters", string_ids)
      .input("from", i32)
      .input("to", i32)
      .infer([](Inference& in) {
        require_shape(in, 2, in.shape(1));
        in.results.push_back(in.type());
      });

  // Whether the regular expression, in RE2's syntax, matches the whole of each string.
  string_op(ops, "MatchStrings", "match_pattern", string_ids)
      .attribute("pattern", Kind::String)
      .infer(each_gives(DType::Bool));

  // The tokens of each string as one string, with `terminator` after each. Every pattern in turn
  // cuts the tokens so far into its matches or, if it `separates`, into what lies between them.
  // Those with too few characters are dropped. Without a pattern, each character is a token.
  string_op(ops, "FindTokens", "find_tokens", string_ids)
      .input("patterns", "X")
      .attribute("separates", Kind::Int)
      .attribute("least_length", Kind::Int)
      .attribute("terminator", Kind::String)
      .infer([](Inference& in) {
        if (in.attributes.integer("least_length") < 1) fail("a token cannot be empty");
        in.results.push_back(in.type());
      });

  // The 32-bit MurmurHash3 of the text of each string, or of the bytes of each number.
  string_op(ops, "MurmurHash", "murmur_hash",
            string_ids | widest | i32 | DTypeSet{DType::U32, DType::F32})
      .attribute("seed", Kind::Int)
      .infer(each_gives(DType::U32));

  // Integers that are ordered as the strings are.
  string_op(ops, "RankStrings", "rank_strings", string_ids).infer(each_gives(DType::I64));

  string_op(ops, "FormatNumbers", "format_numbers", widest).infer(each_gives(DType::StringId));

  string_op(ops, "ParseNumbers", "parse_numbers", string_ids)
      .attribute("to", Kind::DType)
      .infer([](Inference& in) {
        const DType to = in.attributes.dtype("to");
        if (!widest.contains(to)) fail("cannot parse {}", name_of(to));
        in.result(to, in.shape());
      });
}

}  // namespace tenon
