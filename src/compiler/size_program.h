// Turns symbolic sizes into the plan's slots and instructions.
#pragma once

#include <map>

#include "format/plan_generated.h"
#include "tenon/support/size.h"

namespace tenon {

class SizeProgram {
 public:
  explicit SizeProgram(std::vector<int64_t>& slots) : slots_(slots) {}

  /// New instructions go here. They run before anything that is emitted after them.
  void emit_into(std::vector<plan::Instruction>& instructions) { instructions_ = &instructions; }
  /// What is computed inside a region is forgotten when it closes, since it may not have run.
  void open_region() { scopes_.emplace_back(); }
  void close_region() { scopes_.pop_back(); }

  /// A slot that holds `size` from here on.
  int slot(const Size& size);
  std::vector<int> slots(std::span<const Size> sizes);

 private:
  int add_slot(int64_t value);
  int emit(plan::SizeOp op, int a, int b, int c = 0);
  int compute(const Size& size);
  int compute(const Atom& atom);

  std::vector<int64_t>& slots_;
  std::vector<plan::Instruction>* instructions_ = nullptr;
  std::map<Size, int> fixed_;  // constants and symbols
  std::vector<std::map<Size, int>> scopes_{1};
};

}  // namespace tenon
