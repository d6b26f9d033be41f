#include "runtime/sizes.h"

#include <algorithm>

#include "support/error.h"
#include "support/tensor_data.h"

namespace tenon {

void Sizes::compute(std::span<const plan::Instruction> instructions) {
  for (const plan::Instruction& instruction : instructions) {
    const int64_t a = slots_[instruction.a()];
    const int64_t b = slots_[instruction.b()];
    int64_t& result = slots_[instruction.result()];
    switch (instruction.op()) {
      case plan::SizeOp::Add: result = checked_add(a, b); break;
      case plan::SizeOp::Mul: result = checked_mul(a, b); break;
      case plan::SizeOp::FloorDiv: result = floor_div(a, b); break;
      case plan::SizeOp::Min: result = std::min(a, b); break;
      case plan::SizeOp::Max: result = std::max(a, b); break;
      case plan::SizeOp::IfZero: result = a == 0 ? b : slots_[instruction.c()]; break;
    }
  }
}

void Sizes::assign(const std::vector<plan::Pair>& assignments) {
  assigned_.clear();
  for (const plan::Pair& pair : assignments) assigned_.push_back(slots_[pair.second()]);
  for (std::size_t i = 0; i < assignments.size(); ++i)
    slots_[assignments[i].first()] = assigned_[i];
}

void Sizes::bind(const plan::ReadSizesStepT& step, const std::byte* data) {
  for (int64_t i = 0; i < std::ssize(step.symbols); ++i) {
    const plan::Symbol& symbol = step.symbols[i];
    const int64_t value = integer_at(static_cast<DType>(step.dtype), data, i);
    if (value < symbol.min() || value > symbol.max())
      fail("{}: {} is not a valid size", step.node, value);
    slots_[symbol.slot()] = value;
  }
}

void Sizes::refuse(const plan::CheckT& check) const {
  std::string message = check.text[0];
  for (std::size_t i = 0; i < check.values.size(); ++i) {
    message += std::to_string(slots_[check.values[i]]) + check.text[i + 1];
  }
  throw Error(message);
}

}  // namespace tenon
