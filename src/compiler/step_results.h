// Describes each step's results in the plan, so that a run can show them with no recompile.
#pragma once

#include <functional>

#include "compiler/size_program.h"
#include "ir/value_names.h"
#include "memory/plan.h"

namespace tenon {

class StepResults {
 public:
  explicit StepResults(const MemoryPlan& memory) : memory_(memory) {}

  /// Steps are added in the order of their numbers. `is_known` tells which sizes have a value when
  /// this one runs.
  void add(const Node& step, const std::function<bool(const Size&)>& is_known);
  /// Comes after all else of the variant, so that ordinary runs neither hold nor compute its sizes.
  void emit(plan::VariantT& variant, SizeProgram& sizes,
            const std::function<plan::Operand(const Value*)>& operand) const;

 private:
  struct Shown {
    const Value* value;
    ModelValue held;
  };

  /// As itself, or with its axes in another order.
  bool is_shown(const Value& value) const;
  void add_named_views(const Value& value, const std::function<bool(const Size&)>& is_known);

  const MemoryPlan& memory_;
  std::vector<std::vector<Shown>> steps_;
  std::set<const Value*> shown_;
};

}  // namespace tenon
