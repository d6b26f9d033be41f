// A model's inputs, outputs and state as the caller sees them, and whether a tensor fits one.
#pragma once

#include "format/plan_generated.h"
#include "tenon/runtime.h"

namespace tenon {

std::vector<TensorInfo::Dimension> dimensions_of(
    const std::vector<std::unique_ptr<plan::DimensionT>>& shape);

/// For an input or an output of the plan.
template <class Port>
TensorInfo info_of(const Port& port) {
  return {port.name, static_cast<DType>(port.dtype), dimensions_of(port.shape), port.has_rank};
}

/// With `symbolic` in place of each size that is not fixed.
std::vector<std::int64_t> sizes_of(const TensorInfo& port, std::int64_t symbolic);
/// "f32[batch,3]", "sequence(i64[n])" and so on.
std::string type_text(const TensorInfo& port);

/// Refuses a view through which no element could be found. `role` and `name` start the message.
void check_view(const TensorView& view, std::string_view role, std::string_view name);
/// Refuses a type, rank or fixed size that is not the input's.
void check_declared_type(const plan::InputT& input, const TensorView& value);
/// Both of those.
void check_declared(const plan::InputT& input, const TensorView& value);

}  // namespace tenon
