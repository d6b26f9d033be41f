// The initializers that the option `replaceable` names, on their way through a compile.
//
// Each is imported as a Replaceable (ir/stored.h), and folding leaves recipes in place of results.
// The recipes go into the file as small programs, which `Model::with_weights` runs. Where the
// importer needs a weight's elements, as for a shape, that weight is fixed and the compile starts
// again.
//
// Exporters store literals, such as the 2 of a square, as scalar initializers, and a pattern
// matches those too. Rules need their values. So a graph that reads any is compiled twice: with
// them as constants, which serves until one is given another value, and with them replaceable.
#pragma once

#include "compiler/sources.h"
#include "compiler/variants.h"
#include "format/plan_generated.h"
#include "passes/recipes.h"

namespace tenon {

/// Makes the Replaceables that come from one set of sources.
struct PlannedPreparation {
  Variant variant;
  /// Of each output, in the weights.
  Ints offsets;
};

class ReplaceableWeights {
 public:
  ReplaceableWeights(std::span<NamedFile> graphs, const Options& options, const Registry& ops);

  /// Calls `compile` until it has fixed no further weight.
  Model settle(const std::function<Model()>& compile);
  /// Makes it a constant, if it is one of these.
  void fix(std::string_view name, std::string_view reason);
  /// Fixes the weights that give `value`, if no input has a part in it. Returns the value's
  /// elements if it is such a weight itself.
  std::optional<Tensor> fix_behind(const Value* value);
  /// One graph's variants, from one call of `import` or two. It ends this attempt if they fix a
  /// weight.
  Variants import_with(const std::function<Variants()>& import);

  /// Null for an initializer that is a constant.
  Value* stand_in(Builder& builder, std::string_view name);
  Recipes& recipes() { return *recipes_; }
  std::optional<int64_t> number_of(std::string_view name) const;

  /// Puts all that the planned graphs need of these weights into the pool, at its first value.
  std::vector<PlannedPreparation> place(std::span<const PlannedGraph> graphs,
                                        const Pipeline& pipeline, WeightPool& pool);
  /// After `place`.
  std::vector<std::unique_ptr<plan::NamedWeightT>> describe() const;

 private:
  struct Source {
    std::string name;
    Tensor value;
    bool is_named;  // and not only matched by a pattern
    std::string refusal;
    /// Whether a variant was compiled for its first value.
    bool is_assumed = false;
    int64_t offset = -1;
    int64_t assumed_offset = -1;
  };

  void add(onnx::ModelFile& file, const onnx::TensorProto& initializer, bool is_named);
  /// Of the Replaceables that the graphs read, in order, and of the defaults of their inputs.
  Ints numbers_in(std::span<const PlannedGraph> graphs) const;
  std::map<int64_t, Tensor> first_values(const Ints& numbers, const Options& options) const;
  void store(int64_t number, WeightPool& pool);
  void store_assumed(WeightPool& pool);

  const Registry& ops_;
  std::vector<Source> sources_;  // by number
  std::map<std::string, int64_t, std::less<>> numbers_;
  std::optional<Recipes> recipes_;  // of this attempt
  bool has_fixed_more_ = false;
  bool assumes_literals_ = false;  // in this import
  bool has_met_literal_ = false;
};

/// Refuses the options and targets that cannot go with `replaceable`.
void check_replaceable(const Options& options, std::span<const std::unique_ptr<Backend>> backends);

}  // namespace tenon
