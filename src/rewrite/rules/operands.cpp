#include "rewrite/rules/operands.h"

#include "ir/editing.h"
#include "support/tensor_data.h"

namespace tenon {

Term before_widening(const Term& x) {
  const Node* producer = x.value()->producer();
  if (producer == nullptr || !producer->is("Cast")) return x;
  const DType from = producer->input()->dtype();
  const bool widens =
      (x.dtype() == DType::F32 && half_floats.contains(from)) ||
      (x.dtype() == DType::I32 && integers.contains(from) && bytes_of(from) < bytes_of(DType::I32));
  return widens ? x.term(producer->input()) : x;
}

Term viewed_like(const Term& x, const Term& source) {
  if (viewed_source(x) == x.value()) return source;
  const Node& view = *x.value()->producer();
  return call(view.op().name, {viewed_like(x.term(view.input()), source)}, view.attributes);
}

int64_t narrowest_source_bytes(const Value* weights) {
  const Node& producer = *weights->producer();
  int64_t least = producer.inputs().empty() ? bytes_of(weights->dtype()) : INT64_MAX;
  for (const Value* input : producer.inputs())
    least = std::min(least, narrowest_source_bytes(input));
  return least;
}

bool is_per_column(const Value& value) {
  return (value.rank() == 0 || value.type.count() == value.shape().back()) &&
         is_constant_expression(&value);
}

bool each_element(Value* value, const std::function<bool(double)>& holds) {
  const Tensor* tensor = constant_in(viewed_source(value));
  if (tensor == nullptr) return false;
  for (int64_t i = 0; i < tensor->size(); ++i) {
    if (!holds(number_at(*tensor, i))) return false;
  }
  return true;
}

}  // namespace tenon
