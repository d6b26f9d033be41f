// Keeps one form of each weight resident while a model compiles. A weight is read from the mapped
// ONNX file, folded into its packed form, and copied into the .tenon image, and each of those steps
// gives back the memory of the one before.
#pragma once

#include <unordered_map>

#include "passes/passes.h"

namespace tenon {

class WeightMemory {
 public:
  using Bytes = std::span<const std::byte>;

  /// `files` are read-only mappings, whose pages can be dropped and read again at any time.
  void set_files(std::vector<Bytes> files) { files_ = std::move(files); }

  /// `evaluate`, except that the variants of a model, which fold the same weights, share the work
  /// and the results.
  Evaluator sharing(Evaluator evaluate);

  /// Frees a piece of `weight` that nothing will read again, unless it is the caller's memory.
  void discard(const Tensor& weight, Bytes piece) const;

 private:
  using Result = std::shared_ptr<const Tensor>;
  using WeakResult = std::weak_ptr<const Tensor>;

  bool is_in_file(const Tensor& tensor) const;
  void drop_file_pages() const;
  /// Text that fixes the results, if that can be had without reading a weight.
  std::optional<std::string> recipe_for(const IrGraph& graph,
                                        const std::vector<Tensor>& inputs) const;
  std::vector<Result> recall(const std::string& recipe) const;
  /// An identical result that is still in use, or else this one.
  Result intern(const Tensor& tensor);

  std::vector<Bytes> files_;
  std::unordered_map<std::string, std::vector<WeakResult>> by_recipe_;
  std::unordered_multimap<std::uint64_t, WeakResult> by_sample_;
  std::unordered_map<const std::byte*, WeakResult> by_address_;
};

}  // namespace tenon
