#include "runtime/ports.h"

#include <algorithm>

#include "support/error.h"
#include "support/tensor_data.h"
#include "support/text.h"
#include "tenon/support/size.h"

namespace tenon {

std::vector<TensorInfo::Dimension> dimensions_of(
    const std::vector<std::unique_ptr<plan::DimensionT>>& shape) {
  std::vector<TensorInfo::Dimension> dimensions;
  for (const auto& dimension : shape) {
    dimensions.emplace_back(dimension->size);
    if (dimension->size < 0) dimensions.back() = dimension->name;
  }
  return dimensions;
}

std::vector<int64_t> sizes_of(const TensorInfo& port, int64_t symbolic) {
  std::vector<int64_t> sizes;
  for (const TensorInfo::Dimension& dimension : port.shape) {
    const auto* fixed = std::get_if<int64_t>(&dimension);
    sizes.push_back(fixed != nullptr ? *fixed : symbolic);
  }
  return sizes;
}

std::string type_text(const TensorInfo& port) {
  const std::string shape = join(port.shape, ",", [](const TensorInfo::Dimension& dimension) {
    const auto* name = std::get_if<std::string>(&dimension);
    return name != nullptr ? printable(*name) : std::to_string(std::get<int64_t>(dimension));
  });
  std::string text(name_of(port.dtype));
  if (port.has_rank) text += "[" + shape + "]";
  if (port.key_dtype)
    text = fmt::format("map({}, {})", name_of(*port.key_dtype), name_of(port.dtype));
  if (port.is_maps) text = "maps(" + text + ")";
  if (port.is_sequence) text = "sequence(" + text + ")";
  return port.is_optional ? "optional(" + text + ")" : text;
}

void check_view(const TensorView& view, std::string_view role, std::string_view name) {
  if (!view.strides.empty() && view.strides.size() != view.shape.size())
    fail("{} {}: it needs one stride for each axis", role, quote(name));
  if (view.data == nullptr && std::ranges::count(view.shape, 0) == 0)
    fail("{} {}: its data is null", role, quote(name));
}

void check_declared_type(const plan::InputT& input, const TensorView& value) {
  const std::string_view role = input.is_state ? "state" : "input";
  const auto fits = [](const auto& declared, int64_t size) {
    return declared->size < 0 || declared->size == size;
  };
  if (value.dtype != static_cast<DType>(input.dtype) ||
      std::ranges::any_of(value.shape, [](int64_t size) { return size < 0; }) ||
      (input.has_rank && !std::ranges::equal(input.shape, value.shape, fits))) {
    fail("{} {}: expected {}, got {}", role, quote(input.name), type_text(info_of(input)),
         type_text(value.dtype, value.shape));
  }
  if (std::ranges::any_of(value.shape, [](int64_t size) { return size > max_dimension; }))
    fail("{} {}: a size is above the limit of {}", role, quote(input.name), max_dimension);
}

void check_declared(const plan::InputT& input, const TensorView& value) {
  check_declared_type(input, value);
  check_view(value, input.is_state ? "state" : "input", input.name);
}

}  // namespace tenon
