// NumPy arrays and DLPack capsules in, and NumPy arrays out, without copies.
#pragma once

#include <nanobind/nanobind.h>
#include <nanobind/ndarray.h>

#include <list>

#include "tenon/tenon.h"

namespace tenon {

namespace nb = nanobind;

/// Holds the buffers of Python arrays, so that views of them stay valid while the GIL is released.
class Borrowed {
 public:
  Borrowed() = default;
  Borrowed(const Borrowed&) = delete;
  Borrowed& operator=(const Borrowed&) = delete;
  ~Borrowed();

  TensorView view(std::string_view name, nb::handle array);
  /// `ports` says for which names a list is a sequence, and None an empty optional.
  Views views(const nb::dict& values, const std::vector<TensorInfo>& ports = {});

 private:
  bool try_view(nb::handle array, TensorView& view);

  TensorView view_of_capsule(std::string_view name, nb::handle capsule);
  TensorView view_of_strings(nb::handle array);
  std::vector<TensorView> item_views(const std::string& name, nb::handle items);

  std::list<Py_buffer> buffers_;
  std::vector<nb::ndarray<nb::device::cpu>> capsules_;
  std::vector<Tensor> strings_;
};

/// An array of numbers shares the tensor's memory.
nb::object to_numpy(const Tensor& tensor);
/// An array, a list of arrays or of dicts, or None.
nb::object to_python(const Output& output);
nb::object numpy_dtype(DType dtype);

}  // namespace tenon
