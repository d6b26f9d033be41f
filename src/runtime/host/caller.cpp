#include "runtime/host/caller.h"

#include "support/error.h"
#include "support/tensor_data.h"

namespace tenon {

void HostCaller::call(const plan::HostKernelCallT& step, std::span<void* const> operands) {
  call_.inputs.resize(step.operands.size() - 1);
  // The caller's memory may lie at any address, and host kernels are promised aligned elements.
  std::vector<Tensor> realigned;
  for (std::size_t i = 0; i < step.operands.size(); ++i) {
    TensorView& view = i < call_.inputs.size() ? call_.inputs[i] : call_.result;
    view.dtype = static_cast<DType>(step.operands[i]->dtype);
    view.data = operands[i];
    view.writable = &view == &call_.result;
    sizes_.read(step.operands[i]->shape, view.shape);
    if (reinterpret_cast<std::uintptr_t>(view.data) % bytes_of(view.dtype) == 0) continue;
    view.data = realigned.emplace_back(Tensor::copy_of(view)).data();
  }
  read_attributes(step);
  in_context(step.node, [&] { kernels_[step.kernel](call_); });
  const TensorView& result = call_.result;
  if (result.data != operands.back())
    copy_elements(result, {result.dtype, result.shape, operands.back()});
}

void HostCaller::read_attributes(const plan::HostKernelCallT& step) {
  call_.attributes.resize(step.attributes.size());
  for (std::size_t i = 0; i < step.attributes.size(); ++i) {
    HostCall::Attribute& attribute = call_.attributes[i];
    attribute.name = step.attributes[i]->name;
    attribute.number = step.attributes[i]->number;
    attribute.text = step.attributes[i]->text;
    sizes_.read(step.attributes[i]->integers, attribute.integers);
  }
}

}  // namespace tenon
