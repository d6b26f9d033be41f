#include "ptx/decoder.h"

#include <algorithm>
#include <ranges>

#include "ptx/lanes.h"

namespace simulator {
namespace {

const std::function<void(Decoder&)>* definition_of(std::string_view name, bool on_floats) {
  static const auto tables = [] {
    std::array<Instructions, 2> made;
    add_integer_instructions(made[0]);
    add_move_instructions(made[0]);
    add_memory_instructions(made[0]);
    add_warp_instructions(made[0]);
    add_matrix_instructions(made[0]);
    add_float_instructions(made[1]);
    return made;
  }();
  if (on_floats && tables[1].contains(name)) return &tables[1].at(name);
  return tables[0].contains(name) ? &tables[0].at(name) : nullptr;
}

u64 reserve(u64& used, const Variable& variable) {
  const u64 offset = (used + variable.alignment - 1) / variable.alignment * variable.alignment;
  used = offset + variable.bytes;
  return offset;
}

bool mentions(const Operand& operand, std::string_view name) {
  return operand.name == name || (!operand.parts.empty() && operand.parts[0].name == name);
}

bool uses(const Entry& entry, std::string_view name) {
  return std::ranges::any_of(entry.statements, [&](const Statement& statement) {
    return std::ranges::any_of(statement.operands, [&](auto& one) { return mentions(one, name); });
  });
}

}  // namespace

Decoder::Decoder(const ModuleSyntax& module, const Entry& entry,
                 const std::map<std::string_view, u64>& globals)
    : module_(module), entry_(entry), addresses_(globals), register_bits_(entry.register_bits) {
  kernel_.name = entry.name;
  kernel_.max_threads = entry.max_threads;
  kernel_.required_threads = entry.required_threads;
  for (const Variable& variable : entry.variables) addresses_[variable.name] = place(variable);
  // Dynamic shared memory, whose size is zero here, follows all the rest.
  for (const bool is_extern : {false, true}) {
    for (const Variable& variable : module.variables) {
      if (variable.space == Space::Shared && variable.is_extern == is_extern &&
          uses(entry, variable.name)) {
        addresses_[variable.name] = place(variable);
      }
    }
  }
  new_block();
}

u64 Decoder::place(const Variable& variable) {
  if (variable.space == Space::Shared) return reserve(kernel_.shared_bytes, variable);
  if (variable.space == Space::Local) return reserve(kernel_.local_bytes, variable);
  if (variable.space != Space::Parameter) {
    fail(Status::InvalidPtx, variable.name, " must be declared outside the kernel");
  }
  kernel_.parameters.push_back({reserve(kernel_.parameter_bytes, variable), variable.bytes});
  return kernel_.parameters.back().offset;
}

Kernel Decoder::finish() && {
  for (const Statement& statement : entry_.statements) {
    if (statement.is_label && !labels_.emplace(statement.name, new_block()).second) {
      fail(Status::InvalidPtx, "line ", statement.line, ": a second label ", statement.name);
    }
  }
  for (const Statement& statement : entry_.statements) {
    statement_ = &statement;
    if (statement.is_label) {
      block_ = kernel_.blocks[block_].next = block_of(statement.name);
    } else if (!statement.guard) {
      translate(statement);
    } else {
      const int guarded = new_block(), after = new_block();
      branch(*statement.guard, guarded, after);
      block_ = guarded;
      translate(statement);
      block_ = kernel_.blocks[block_].next = after;
    }
  }
  kernel_.blocks[block_].end = BasicBlock::End::Exit;
  lay_out(kernel_, register_bits_);
  return std::move(kernel_);
}

void Decoder::translate(const Statement& statement) {
  modifiers_.clear();
  for (const auto part : std::views::split(statement.name, '.')) {
    modifiers_.emplace_back(part.begin(), part.end());
  }
  const auto last = Type::named(modifiers_.back());
  const auto* definition = definition_of(modifiers_.front(), last && last->is_float());
  if (definition == nullptr) refuse("unknown instruction");
  modifiers_.erase(modifiers_.begin());
  operands_used_ = 0;
  (*definition)(*this);
  if (!modifiers_.empty()) refuse("unknown modifier ." + std::string(modifiers_.front()));
  if (std::popcount(operands_used_) != operand_count()) refuse("too many operands");
}

void Decoder::refuse(std::string_view why) const {
  fail(Status::InvalidPtx, "line ", statement_->line, ": ", statement_->name, ": ", why);
}

void Decoder::require_target(int target) const {
  if (module_.target < target) refuse("needs sm_" + std::to_string(target));
}

void Decoder::require_version(int version) const {
  if (module_.version < version) refuse("needs PTX version " + std::to_string(version));
}

bool Decoder::has(std::string_view modifier) {
  const auto found = std::ranges::find(modifiers_, modifier);
  if (found == modifiers_.end()) return false;
  modifiers_.erase(found);
  return true;
}

int Decoder::choice(std::initializer_list<std::string_view> modifiers) {
  const auto found = std::ranges::find_first_of(modifiers_, modifiers);
  if (found == modifiers_.end()) return -1;
  const int position = std::ranges::find(modifiers, *found) - modifiers.begin();
  modifiers_.erase(found);
  return position;
}

Type Decoder::type() {
  for (const std::string_view modifier : modifiers_) {
    if (const auto type = Type::named(modifier); type && has(modifier)) return *type;
  }
  refuse("a type is missing");
}

Space Decoder::space() {
  if (has("shared::cta")) return Space::Shared;
  return static_cast<Space>(1 + choice({"global", "const", "shared", "local", "param"}));
}

const Operand& Decoder::operand(int index) {
  if (index >= operand_count()) refuse("too few operands");
  operands_used_ |= 1U << index;
  return statement_->operands[index];
}

std::span<const Operand> Decoder::members(int index) {
  const Operand& whole = operand(index);
  return whole.kind == Operand::List ? std::span(whole.parts) : std::span(&whole, 1);
}

u64 Decoder::literal(int index) {
  if (operand(index).kind != Operand::Integer) refuse("an operand must be an integer literal");
  return operand(index).value;
}

Register Decoder::source(const Operand& operand, Type type) {
  switch (operand.kind) {
    case Operand::Register: {
      const Register value = target(operand, type.bits);
      return operand.negated ? compute(lanewise([](bool p) { return !p; }), 1, {value}) : value;
    }
    case Operand::Integer:
      if (type == f32 || type == f64) refuse("an integer literal stands for a float");
      return constant(type == pred ? u64{operand.value != 0} : operand.value, type.bits);
    case Operand::Float32:
    case Operand::Float64:
      if (type.bits != (operand.kind == Operand::Float32 ? 32 : 64)) break;
      return constant(operand.value, type.bits);
    case Operand::Name: return named(operand.name, type.bits);
    default: break;
  }
  refuse("an operand is of the wrong kind");
}

Registers Decoder::sources(int index, Type type, size_t count) {
  Registers registers;
  for (const Operand& member : members(index)) registers.push_back(source(member, type));
  if (registers.size() != count) refuse("a vector has the wrong length");
  return registers;
}

Register Decoder::truncated_source(const Operand& operand, Type type) {
  if (operand.kind != Operand::Register || register_bits_[operand.value] <= type.bits) {
    return source(operand, type);
  }
  const Register whole = target(operand, register_bits_[operand.value]);
  if (whole.bits < 64) return {whole.number, type.bits};
  return compute(lanewise([](u64 a) { return static_cast<u32>(a); }), type.bits, {whole});
}

Register Decoder::target(const Operand& operand, int bits) {
  if (operand.name == "_") return temporary(bits);
  if (operand.kind != Operand::Register) refuse("an operand must be a declared register");
  if (register_bits_[operand.value] != bits) {
    refuse(std::string(operand.name) + " has the wrong size");
  }
  return {static_cast<u32>(operand.value), bits};
}

Registers Decoder::targets(int index, int bits, size_t count) {
  Registers registers;
  for (const Operand& member : members(index)) registers.push_back(target(member, bits));
  if (registers.size() != count) refuse("a vector has the wrong length");
  return registers;
}

std::pair<Register, s64> Decoder::address(int index) {
  const Operand& whole = operand(index);
  if (whole.kind != Operand::Address) refuse("an operand must be an address");
  const Operand& base = whole.parts[0];
  if (base.kind == Operand::Register && register_bits_[base.value] == 32) {
    return {compute(lanewise([](u32 a) { return u64{a}; }), 64, {source(base, b32)}), whole.value};
  }
  return {source(base, b64), whole.value};
}

Register Decoder::named(std::string_view name, int bits) {
  if (addresses_.contains(name)) return constant(addresses_.at(name), bits);
  if (name == "WARP_SZ") return constant(warp_size, bits);
  if (name == "%laneid" && bits == 32) return lane_number();
  if (name == "%dynamic_smem_size") return preset(Preset::DynamicSharedBytes, 0, bits);
  static const std::map<std::string_view, Preset::Kind> vectors = {{"%tid.", Preset::Thread},
                                                                   {"%ntid.", Preset::BlockSize},
                                                                   {"%ctaid.", Preset::Block},
                                                                   {"%nctaid.", Preset::GridSize}};
  const auto found = vectors.find(name.substr(0, name.size() - 1));
  const u64 axis = name.back() - 'x';
  if (found == vectors.end() || axis > 2) refuse("unknown name " + std::string(name));
  return preset(found->second, axis, bits);
}

Register Decoder::preset(Preset::Kind kind, u64 value, int bits) {
  const auto [found, is_new] = presets_.try_emplace({kind, value, bits == 64});
  if (is_new) {
    found->second = temporary(bits).number;
    kernel_.presets.push_back({kind, value, bits == 64, found->second});
  }
  return {found->second, bits};
}

Register Decoder::constant(u64 value, int bits) { return preset(Preset::Constant, value, bits); }

Register Decoder::lane_number() { return preset(Preset::Lane, 0, 32); }

Register Decoder::temporary(int bits) {
  register_bits_.push_back(bits);
  return {static_cast<u32>(register_bits_.size() - 1), bits};
}

void Decoder::emit(Handler handler, const Registers& results, const Registers& sources,
                   Detail detail) {
  if (handler == nullptr) refuse("not defined for this type or these modifiers");
  Op op{.run = handler, .line = statement_->line, .detail = detail};
  for (const Register& result : results) op.registers.at(op.register_count++) = result.number;
  op.result_count = op.register_count;
  for (const Register& source : sources) op.registers.at(op.register_count++) = source.number;
  kernel_.blocks[block_].ops.push_back(op);
}

Register Decoder::compute(Handler handler, int bits, const Registers& sources) {
  const Register result = temporary(bits);
  emit(handler, {result}, sources);
  return result;
}

void Decoder::assign(const Operand& operand, Register value) {
  const Register result = target(operand, value.bits);
  std::vector<Op>& ops = kernel_.blocks[block_].ops;
  const bool is_temporary = value.number >= entry_.register_bits.size();
  if (is_temporary && !ops.empty() && ops.back().result_count == 1 &&
      ops.back().registers[0] == value.number) {
    ops.back().registers[0] = result.number;
  } else {
    emit(value.bits == 64 ? lanewise([](u64 a) { return a; }) : lanewise([](u32 a) { return a; }),
         {result}, {value});
  }
}

void Decoder::assign_extended(const Operand& operand, Register value, Type type) {
  const int bits = operand.kind == Operand::Register ? register_bits_[operand.value] : type.bits;
  if (bits == 64 && type.bits < 64) {
    value = compute(type.kind == Type::Signed ? lanewise([](s32 a) { return s64{a}; })
                                              : lanewise([](u32 a) { return u64{a}; }),
                    64, {value});
  }
  assign(operand, {value.number, std::max(bits, type.bits)});
}

int Decoder::new_block() {
  kernel_.blocks.push_back({.line = statement_ == nullptr ? 0 : statement_->line});
  return kernel_.blocks.size() - 1;
}

int Decoder::block_of(std::string_view label) {
  if (!labels_.contains(label)) refuse("unknown label " + std::string(label));
  return labels_.at(label);
}

void Decoder::branch(const Operand& guard, int if_true, int if_false) {
  const Handler test = [](Warp& warp, const Op& op, Mask) {
    warp.taken = true_lanes(warp.lanes<u32>(op, 0));
  };
  emit(test, {}, {source(guard, pred)});
  BasicBlock& block = kernel_.blocks[block_];
  block.end = BasicBlock::End::Branch;
  block.taken = if_true;
  block.next = if_false;
}

void Decoder::end_block(BasicBlock::End end) {
  const int next = new_block();
  kernel_.blocks[block_].end = end;
  if (end != BasicBlock::End::Exit) kernel_.blocks[block_].next = next;
  block_ = next;
}

void Decoder::jump(std::string_view label) {
  kernel_.blocks[block_].next = block_of(label);
  block_ = new_block();
}

void Decoder::converge() {
  end_block(BasicBlock::End::Jump);
  kernel_.blocks[block_].gate = BasicBlock::Gate::Warp;
}

void Decoder::converge(Register members) {
  const Handler announce = [](Warp& warp, const Op& op, Mask mask) {
    const u32* named = warp.lanes<u32>(op, 0);
    for_lanes(mask, [&](int lane) {
      if (!has_lane(named[lane], lane)) {
        fail(Status::LaunchFailed, "lane ", lane, " is not in its own member mask");
      }
      warp.members[lane] = named[lane];
    });
  };
  emit(announce, {}, {members});
  end_block(BasicBlock::End::Jump);
  kernel_.blocks[block_].gate = BasicBlock::Gate::Members;
}

Kernel decode(const ModuleSyntax& module, const Entry& entry,
              const std::map<std::string_view, u64>& globals) {
  return Decoder(module, entry, globals).finish();
}

}  // namespace simulator
