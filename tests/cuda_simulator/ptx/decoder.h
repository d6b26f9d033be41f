// What the definition of an instruction works with: its modifiers and operands, and the operations
// that it becomes. An instruction that leaves a modifier or an operand untouched is refused.
#pragma once

#include <functional>
#include <span>
#include <unordered_map>

#include "ptx/kernel.h"

namespace simulator {

/// A lane of a register takes 64 bits if `bits` is 64, and otherwise 32, of which those above
/// `bits` mean nothing.
struct Register {
  u32 number;
  int bits;
};
using Registers = std::vector<Register>;

class Decoder {
 public:
  Decoder(const ModuleSyntax& module, const Entry& entry,
          const std::map<std::string_view, u64>& globals);
  Kernel finish() &&;

  // Each of these uses up the modifier that it finds.
  bool has(std::string_view modifier);
  /// The position of the one that is present, or -1.
  int choice(std::initializer_list<std::string_view> modifiers);
  Type type();
  Space space();

  int operand_count() const { return statement_->operands.size(); }
  const Operand& operand(int index);
  /// The members of a list, or the operand alone.
  std::span<const Operand> members(int index);
  u64 literal(int index);

  /// The register must be as wide as the type.
  Register source(const Operand& operand, Type type);
  Register source(int index, Type type) { return source(operand(index), type); }
  Registers sources(int index, Type type, size_t count);
  /// As loads, stores and conversions allow, the register may be wider than the type.
  Register truncated_source(const Operand& operand, Type type);
  Register target(const Operand& operand, int bits);
  Registers targets(int index, int bits, size_t count);
  /// A 64-bit base, and the offset to add to it.
  std::pair<Register, s64> address(int index);

  Register constant(u64 value, int bits = 32);
  Register lane_number();
  /// The flag that `.cc` sets.
  Register carry() const { return carry_; }
  Register temporary(int bits);
  void emit(Handler handler, const Registers& results, const Registers& sources,
            Detail detail = {});
  Register compute(Handler handler, int bits, const Registers& sources);
  void assign(const Operand& operand, Register value);
  void assign(Register value) { assign(operand(0), value); }
  /// The value has its type's sign in all of its lane, and the register may be wider than the type.
  void assign_extended(const Operand& operand, Register value, Type type);

  /// Makes lanes wait here for the others that have not exited: of the warp, or of `members`.
  void converge();
  void converge(Register members);
  void end_block(BasicBlock::End end);
  void jump(std::string_view label);

  void require_target(int target) const;
  void require_version(int version) const;
  [[noreturn]] void refuse(std::string_view why) const;

 private:
  void translate(const Statement& statement);
  int new_block();
  int block_of(std::string_view label);
  void branch(const Operand& guard, int if_true, int if_false);
  Register preset(Preset::Kind kind, u64 value, int bits);
  Register named(std::string_view name, int bits);
  u64 place(const Variable& variable);

  const ModuleSyntax& module_;
  const Entry& entry_;
  std::map<std::string_view, u64> addresses_;
  Kernel kernel_;
  std::vector<int> register_bits_;
  std::map<std::tuple<Preset::Kind, u64, bool>, u32> presets_;
  std::map<std::string_view, int> labels_;
  Register carry_ = temporary(32);
  int block_ = 0;

  const Statement* statement_ = nullptr;
  std::vector<std::string_view> modifiers_;
  u32 operands_used_ = 0;
};

/// The definition of each instruction, by the name before its first dot.
using Instructions = std::unordered_map<std::string_view, std::function<void(Decoder&)>>;
void add_integer_instructions(Instructions& table);
/// Those that share a name with an integer instruction, such as `add`, are kept in a table apart.
void add_float_instructions(Instructions& table);
void add_move_instructions(Instructions& table);
void add_memory_instructions(Instructions& table);
void add_warp_instructions(Instructions& table);
void add_matrix_instructions(Instructions& table);

}  // namespace simulator
