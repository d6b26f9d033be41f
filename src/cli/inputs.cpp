#include "cli/inputs.h"

#include <random>

#include "cli/npy.h"
#include "support/error.h"
#include "support/tensor_data.h"
#include "support/text.h"

namespace tenon {
namespace {

constexpr int64_t usual_batch = 2;
/// The smallest image that survives the five halvings of most networks.
constexpr int64_t usual_size = 32;

std::vector<int64_t> shape_for(const TensorInfo& input, std::map<std::string, int64_t>& sizes,
                               Generated purpose) {
  std::vector<int64_t> shape;
  for (const TensorInfo::Dimension& dimension : input.shape) {
    const auto* name = std::get_if<std::string>(&dimension);
    if (name == nullptr) {
      shape.push_back(std::get<int64_t>(dimension));
      continue;
    }
    if (!sizes.contains(*name) && purpose == Generated::ForTiming) {
      fail("input {} has the symbolic size {}; give --dim, --shape or --input", quote(input.name),
           quote(*name));
    }
    shape.push_back(sizes.emplace(*name, shape.empty() ? usual_batch : usual_size).first->second);
  }
  return shape;
}

}  // namespace

Tensors inputs_for(const Model& model, const Arguments& arguments, Generated purpose) {
  require_arrays("input", model.inputs());
  const Options& options = arguments.options;
  Tensors tensors;
  for (const auto& [name, path] : arguments.input_files) tensors[name] = read_npy(path);
  std::map<std::string, int64_t> sizes = options.dims;
  for (const TensorInfo& input : model.inputs()) {
    if (!tensors.contains(input.name)) continue;
    const std::vector<int64_t>& given = tensors[input.name].shape();
    for (std::size_t axis = 0; axis < std::min(given.size(), input.shape.size()); ++axis) {
      if (const auto* name = std::get_if<std::string>(&input.shape[axis]))
        sizes.emplace(*name, given[axis]);
    }
  }

  std::mt19937 generator;
  std::normal_distribution<double> normal;
  const auto next = [&](DType dtype) {
    if (is_float(dtype)) return normal(generator);
    return purpose == Generated::ForTiming || normal(generator) > -1 ? 1.0 : 0.0;
  };
  for (const TensorInfo& input : model.inputs()) {
    if (tensors.contains(input.name)) continue;
    const Tensor tensor(input.dtype, options.shapes.contains(input.name)
                                         ? options.shapes.at(input.name)
                                         : shape_for(input, sizes, purpose));
    for (int64_t i = 0; i < tensor.size(); ++i) set_number(tensor, i, next(input.dtype));
    tensors[input.name] = tensor;
  }
  return tensors;
}

Views views_of(const Tensors& tensors) {
  Views views;
  for (const auto& [name, tensor] : tensors) views[name] = tensor.view();
  return views;
}

}  // namespace tenon
