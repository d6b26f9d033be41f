#include "cli/inputs.h"

#include <random>

#include "cli/input_files.h"
#include "runtime/ports.h"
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
  if (!input.has_rank)
    fail("input {} declares no rank; give --shape or --input", quote(input.name));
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

bool holds_numbers(const TensorInfo& input) {
  return input.dtype != DType::String && !input.is_sequence && !input.key_dtype;
}

}  // namespace

void require_given(const Model& model, const Feed& feed) {
  for (const TensorInfo& input : model.inputs()) {
    if (holds_numbers(input) || input.is_optional || feed.contains(input.name)) continue;
    fail("input {} is missing; give this {} {}from Python or C++", quote(input.name),
         type_text(input), input.key_dtype ? "" : "as a .pb file with --input, or ");
  }
}

Feed inputs_for(const Model& model, const Arguments& arguments, Generated purpose) {
  const Options& options = arguments.options;
  Feed feed = read_inputs(model, arguments.inputs);
  require_given(model, feed);
  std::map<std::string, int64_t> sizes = options.dims;
  for (const TensorInfo& input : model.inputs()) {
    const auto* tensor =
        feed.contains(input.name) ? std::get_if<Tensor>(&feed[input.name]) : nullptr;
    if (tensor == nullptr) continue;
    const std::vector<int64_t>& given = tensor->shape();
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
    if (feed.contains(input.name) || !holds_numbers(input)) continue;
    const Tensor tensor(input.dtype, options.shapes.contains(input.name)
                                         ? options.shapes.at(input.name)
                                         : shape_for(input, sizes, purpose));
    for (int64_t i = 0; i < tensor.size(); ++i) set_number(tensor, i, next(input.dtype));
    feed[input.name] = tensor;
  }
  return feed;
}

}  // namespace tenon
