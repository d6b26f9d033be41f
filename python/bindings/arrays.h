// NumPy arrays in and out, without copies.
#pragma once

#include <nanobind/nanobind.h>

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
  Views views(const nb::dict& arrays);

 private:
  bool try_view(nb::handle array, TensorView& view);

  std::list<Py_buffer> buffers_;
};

/// The array shares the tensor's memory.
nb::object to_numpy(const Tensor& tensor);
nb::object numpy_dtype(DType dtype);

}  // namespace tenon
