#include "runtime/locations.h"

#include "runtime/device.h"
#include "support/error.h"
#include "support/text.h"

namespace tenon {
namespace {

/// The one tensor, or the items of a sequence.
template <class Value>
auto tensors_in(Value& value) {
  auto* tensor = std::get_if<TensorView>(&value);
  using Span = decltype(std::span(tensor, 1));
  return tensor != nullptr ? Span(tensor, 1) : Span(std::get<std::vector<TensorView>>(value));
}

}  // namespace

bool is_device_tensor(const TensorView& view, std::string_view role, std::string_view name,
                      Location model) {
  if (view.location.is_host()) return false;
  if (model.is_host()) {
    fail(
        "{} {} lies on GPU {}, but the model runs on the CPU; copy it to the host, or compile for "
        "the GPU",
        role, quote(name), view.location.ordinal);
  }
  if (view.location != model) {
    fail("{} {} lies on GPU {}, but the model runs on GPU {}", role, quote(name),
         view.location.ordinal, model.ordinal);
  }
  if (view.dtype == DType::String)
    fail("{} {}: strings must lie in the host's memory", role, quote(name));
  return true;
}

bool has_device_tensor(const Views& views, std::string_view role, Location model) {
  bool has_any = false;
  for (const auto& [name, value] : views) {
    for (const TensorView& view : tensors_in(value))
      has_any = is_device_tensor(view, role, name, model) || has_any;
  }
  return has_any;
}

HostViews::HostViews(Views views, Device& device) : views_(std::move(views)) {
  for (auto& [name, value] : views_) {
    for (TensorView& view : tensors_in(value)) {
      if (view.location.is_host()) continue;
      const TensorView copy = copies_.emplace_back(view.dtype, view.shape).view();
      device.copy(view, copy);
      view = copy;
    }
  }
  device.finish();
}

}  // namespace tenon
