// Python's arrays in and out, without copies: by the buffer protocol on the host, or by DLPack.
#pragma once

#include <nanobind/nanobind.h>

#include <functional>
#include <list>

#include "dlpack.h"
#include "tenon/runtime.h"

namespace tenon {

namespace nb = nanobind;

/// Describes the input of a name, if there is one.
using FindInput = std::function<std::optional<TensorInfo>(std::string_view)>;

/// Holds the buffers of Python arrays, so that views of them stay valid while the GIL is released.
class Borrowed {
 public:
  explicit Borrowed(std::optional<Stream> stream = std::nullopt) : loans_(stream) {}
  Borrowed(const Borrowed&) = delete;
  Borrowed& operator=(const Borrowed&) = delete;
  ~Borrowed();

  /// Python's numbers and lists take the element type of `input`.
  TensorView view(std::string_view name, nb::handle array,
                  const std::optional<TensorInfo>& input = std::nullopt);
  /// An input also says whether a list is a sequence, and None an empty optional. Looking it up is
  /// left out for a plain array.
  Views views(const nb::dict& values, const FindInput& find_input = nullptr);
  /// The one on which the arrays in a GPU's memory are ready.
  Stream stream() const { return loans_.stream(); }

 private:
  bool try_view(nb::handle array, TensorView& view);

  TensorView view_of_strings(std::string_view name, nb::handle array);
  std::vector<TensorView> item_views(nb::handle items, const std::optional<TensorInfo>& input);

  std::list<Py_buffer> buffers_;
  Loans loans_;
  std::vector<Tensor> strings_;
  std::vector<nb::object> text_owners_;
};

/// An array of numbers shares the tensor's memory.
nb::object to_numpy(const Tensor& tensor);
/// A NumPy array, or a `DeviceArray` that is ready on `stream`.
nb::object to_python(const Tensor& tensor, Stream stream);
/// An array, a list of arrays or of dicts, or None.
nb::object to_python(const Output& output, Stream stream);
nb::object numpy_dtype(DType dtype);

}  // namespace tenon
