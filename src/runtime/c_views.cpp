#include "runtime/c_views.h"

#include "runtime/c_api.h"
#include "support/text.h"
#include "tenon/support/dtype.h"

namespace tenon {

void CViews::expect(const std::string& name, std::size_t rank) {
  std::get<TensorView>(spare_[name]).shape.reserve(rank);
}

const Views& CViews::of(tenon_tensors tensors, Location location) {
  spare_.merge(given_);
  for (const tenon_tensor& tensor :
       required_array(tensors.items, tensors.count, "a list of tensors")) {
    const std::string_view name = required_text(tensor.name, "a tensor's name");
    const std::optional<DType> dtype = dtype_numbered(tensor.dtype);
    if (!dtype || dtype == DType::String || dtype == DType::StringId)
      fail("{}: {} is not the number of a numeric element type", quote(name), tensor.dtype);
    const auto shape = required_array(tensor.shape, tensor.rank, "a tensor's shape");
    if (given_.contains(name)) fail("{} is given twice", quote(name));
    const auto spare = spare_.find(name);
    auto& view = std::get<TensorView>(spare != spare_.end()
                                          ? given_.insert(spare_.extract(spare)).position->second
                                          : given_[std::string(name)]);
    view.dtype = *dtype;
    view.shape.assign(shape.begin(), shape.end());
    view.data = tensor.data;
    view.writable = true;
    view.location = location;
  }
  return given_;
}

}  // namespace tenon
