// Adds variants to a model as runs need them. A loaded file never changes, so each addition
// compiles a new one, which has every variant of the last. The compiler hands in the function that
// does so.
#pragma once

#include <functional>
#include <mutex>

#include "runtime/variant_choice.h"

namespace tenon {

class VariantSupply {
 public:
  using File = std::shared_ptr<const LoadedModel>;
  /// Compiles the model again, for these runs as well.
  using Compile = std::function<Model(const std::vector<InputShapes>&)>;

  VariantSupply(File first, Compile compile)
      : compile_(std::move(compile)), newest_(std::move(first)) {}
  /// For `original`'s model with other weights, which each later file gets too.
  VariantSupply(VariantSupply& original, const Views& weights);

  /// Whether a run may need a variant that can be added.
  static bool is_of_use_to(const Model& model);
  static void attach(Model& model, Compile compile);

  File newest() const;
  /// The same, which then lives as long as the supply.
  const LoadedModel& keep_newest();
  /// A newer file than `tried`, which lacks a variant. Threads that need one take turns to compile.
  File after(const LoadedModel& tried, const MissingVariant& missing);

 private:
  std::mutex compiling_;
  Compile compile_;
  std::vector<InputShapes> added_;
  std::map<std::string, Tensor> weights_;  // that replace those of the source

  mutable std::mutex files_;
  File newest_;
  std::vector<File> kept_;
};

}  // namespace tenon
