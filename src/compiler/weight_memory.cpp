#include "compiler/weight_memory.h"

#include <algorithm>

#include "format/file.h"
#include "ir/text_form.h"
#include "support/error.h"
#include "support/mapping.h"
#include "support/tensor_data.h"

namespace tenon {
namespace {

/// Up to this size, a tensor's bytes go into a recipe.
constexpr int64_t max_quoted_bytes = 64 << 10;

}  // namespace

bool WeightMemory::is_in_file(const Tensor& tensor) const {
  return std::ranges::any_of(files_, [&](Bytes file) {
    return std::less_equal()(file.data(), tensor.data()) &&
           std::less()(tensor.data(), file.data() + file.size());
  });
}

// All of them, since the system maps a page's neighbours along with it.
void WeightMemory::drop_file_pages() const {
  for (const Bytes file : files_) drop_pages(file);
}

std::optional<std::string> WeightMemory::recipe_for(const IrGraph& graph,
                                                    const std::vector<Tensor>& inputs) const {
  std::string recipe = print(graph);
  for (const Tensor& input : inputs) {
    if (is_in_file(input)) {
      recipe += fmt::format("@{};", static_cast<const void*>(input.data()));
    } else if (input.bytes() <= max_quoted_bytes) {
      recipe.append("=").append(reinterpret_cast<const char*>(input.data()), input.bytes());
    } else {
      return std::nullopt;
    }
  }
  return recipe;
}

std::vector<WeightMemory::Result> WeightMemory::recall(const std::string& recipe) const {
  std::vector<Result> results;
  const auto known = by_recipe_.find(recipe);
  if (known == by_recipe_.end()) return {};
  for (const WeakResult& result : known->second) {
    if (!results.emplace_back(result.lock())) return {};
  }
  return results;
}

WeightMemory::Result WeightMemory::intern(const Tensor& tensor) {
  const std::uint64_t sample = hash_of_ends(tensor);
  for (auto [entry, end] = by_sample_.equal_range(sample); entry != end; ++entry) {
    Result held = entry->second.lock();
    if (held && identical(*held, tensor)) return held;
  }
  Result result(new Tensor(tensor), [](const Tensor* dead) {
    drop_pages(bytes_in(*dead));  // `free` would keep those of all but the largest blocks
    delete dead;
  });
  by_sample_.emplace(sample, result);
  by_address_[tensor.data()] = result;
  return result;
}

Evaluator WeightMemory::sharing(Evaluator evaluate) {
  return [this, evaluate = std::move(evaluate)](IrGraph graph, const std::vector<Tensor>& inputs) {
    const std::optional<std::string> recipe = recipe_for(graph, inputs);
    std::vector<Result> results = recipe ? recall(*recipe) : std::vector<Result>();
    if (results.empty()) {
      for (const Tensor& made : evaluate(std::move(graph), inputs)) results.push_back(intern(made));
      if (recipe) by_recipe_[*recipe] = {results.begin(), results.end()};
      drop_file_pages();
    }
    std::vector<Tensor> tensors;
    tensors.reserve(results.size());
    for (const Result& result : results)
      tensors.emplace_back(result->dtype(), result->shape(), result->data(), result);
    return tensors;
  };
}

void WeightMemory::discard(const Tensor& weight, Bytes piece) const {
  const auto result = by_address_.find(weight.data());
  if (result != by_address_.end() && !result->second.expired()) {
    drop_pages(piece);
  } else if (is_in_file(weight)) {
    drop_file_pages();
  }
}

}  // namespace tenon
