#include "runtime/value_watch.h"

#include "support/error.h"
#include "tenon/support/dtype.h"

namespace tenon {

ValueWatch::ValueWatch(const plan::VariantT& variant, const ValueObserver& observer, Device& device,
                       Sizes& sizes, const Buffers& buffers, const StringPool* strings)
    : variant_(variant),
      observer_(observer),
      device_(device),
      sizes_(sizes),
      buffers_(buffers),
      strings_(strings) {
  if (variant.values.empty()) {
    fail(
        "the file is from an older version of Tenon, and does not describe the values of its "
        "steps; compile the model again");
  }
  flatbuffers::GetRoot<plan::ValueTable>(variant.values.data())->UnPackTo(&table_);
  sizes.append(table_.slots);
}

void ValueWatch::after_kernel(const plan::KernelStepT& step) {
  if (!step.collective) return show(step);
  under_way_[step.collective->request] = &step;
}

void ValueWatch::after_wait(int request) {
  if (const auto entry = under_way_.extract(request)) show(*entry.mapped());
}

void ValueWatch::show(const plan::KernelStepT& step) {
  const plan::StepValuesT& results = *table_.steps[step.number];
  sizes_.compute(results.instructions);
  device_.wait();
  for (const auto& place : results.values)
    observer_({step.number, step.kind, step.nodes, place->name, iterations_, copy_of(*place)});
}

Tensor ValueWatch::copy_of(const plan::ValuePlaceT& place) const {
  TensorView view{static_cast<DType>(place.dtype)};
  sizes_.read(place.shape, view.shape);
  const Tensor copy(view.dtype, view.shape);
  if (copy.bytes() > 0) {
    sizes_.read(place.strides, view.strides);
    for (int64_t& stride : view.strides) stride *= bytes_of(view.dtype);
    view.data = buffers_.address(*place.operand);
    if (variant_.buffers[place.operand->buffer()].kind() != plan::BufferKind::Host)
      view.location = device_.location;
    device_.copy(view, copy.view());
    device_.wait();
  }
  return view.dtype == DType::StringId && strings_ != nullptr ? strings_->decode(copy) : copy;
}

}  // namespace tenon
