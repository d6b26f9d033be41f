// The syntax of a PTX module. Register names are resolved, and nothing is yet known of what an
// instruction means. Every view points into the text that was parsed.
#pragma once

#include <optional>
#include <string_view>
#include <vector>

#include "fault.h"

namespace simulator {

struct Type {
  enum Kind { Bits, Unsigned, Signed, Float, BFloat, Predicate };
  Kind kind;
  int bits;      ///< Of the whole value.
  bool is_pair;  ///< f16x2 or bf16x2.

  static std::optional<Type> named(std::string_view name);
  bool is_float() const { return kind == Float || kind == BFloat; }
  bool is_half() const { return is_float() && (bits == 16 || is_pair); }
  bool operator==(const Type&) const = default;
};

inline constexpr Type b16{Type::Bits, 16}, b32{Type::Bits, 32}, b64{Type::Bits, 64};
inline constexpr Type f32{Type::Float, 32}, f64{Type::Float, 64}, pred{Type::Predicate, 1};

enum class Space { Generic, Global, Constant, Shared, Local, Parameter, Cluster };

struct Operand {
  enum Kind { Register, Integer, Float32, Float64, Name, Address, List };
  Kind kind;
  u64 value = 0;  ///< A register's number, a literal's bits or an address's offset.
  std::string_view name;
  std::vector<Operand> parts;  ///< The base of an address, or the members of `{a, b}` or `a|b`.
  bool negated = false;
};

/// An instruction, or a label if `is_label`.
struct Statement {
  int line;
  std::string_view name;  ///< With its modifiers: "ld.global.f32".
  bool is_label = false;
  std::optional<Operand> guard;
  std::vector<Operand> operands;
};

struct Variable {
  std::string_view name;
  Space space;
  u64 bytes = 0;
  u64 alignment = 0;
  bool is_extern = false;
  std::vector<u8> initial;
};

struct Entry {
  std::string_view name;
  std::vector<Variable> variables;  ///< Its parameters first.
  std::vector<int> register_bits;
  std::vector<Statement> statements;
  u64 max_threads = 1024;
  u64 required_threads = 0;
};

struct ModuleSyntax {
  int version;  ///< 78 for 7.8.
  int target;   ///< 80 for sm_80.
  std::vector<Variable> variables;
  std::vector<Entry> entries;
};

ModuleSyntax parse_module(std::string_view text);

}  // namespace simulator
