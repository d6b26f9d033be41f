#include "arrays.h"

#include <nanobind/ndarray.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/string_view.h>
#include <nanobind/stl/vector.h>

#include <algorithm>

#include "gpu.h"
#include "runtime/ports.h"
#include "shutdown.h"
#include "support/error.h"
#include "support/text.h"
#include "tenon/support/dtype.h"

namespace tenon {
namespace {

/// For a call that runs Python code, which gives up the GIL now and then and asks for it again.
template <class Call>
nb::object result_of(const Call& call) {
  PyObject* result = or_sleep_at_exit(call);
  if (result == nullptr) throw nb::python_error();
  return nb::steal(result);
}

nb::object helper(const char* name) {
  return result_of([] { return PyImport_ImportModule("tenon._arrays"); }).attr(name);
}

template <class... Arguments>
nb::object call_helper(const char* name, const Arguments&... arguments) {
  const nb::object function = helper(name);
  const nb::tuple values = nb::make_tuple(arguments...);
  return result_of([&] { return PyObject_CallObject(function.ptr(), values.ptr()); });
}

/// For a format of the `struct` module in this machine's byte order.
std::optional<DType> dtype_of(std::string_view format, Py_ssize_t width) {
  if (format.size() == 2 && std::string_view("@=<").find(format[0]) != std::string_view::npos)
    format.remove_prefix(1);
  if (format.size() != 1) return std::nullopt;
  if (format == "?") return DType::Bool;
  for (const auto& [letters, family] : {std::pair{"efd", "f"}, {"bhilq", "i"}, {"BHILQ", "u"}}) {
    if (std::string_view(letters).find(format) != std::string_view::npos)
      return dtype_named(family + std::to_string(8 * width));
  }
  return std::nullopt;
}

nb::dlpack::dtype dlpack_type(DType dtype) {
  using Code = nb::dlpack::dtype_code;
  Code code = signed_integers.contains(dtype) ? Code::Int : Code::UInt;
  if (dtype == DType::Bool) code = Code::Bool;
  if (is_float(dtype) && dtype != DType::BF16) code = Code::Float;
  return {static_cast<std::uint8_t>(code), static_cast<std::uint8_t>(8 * bytes_of(dtype)), 1};
}

bool is_list(nb::handle value) {
  return nb::isinstance<nb::list>(value) || nb::isinstance<nb::tuple>(value);
}

/// A quick test, which lets pass all that `_numbers.is_plain` does.
bool may_be_plain(nb::handle value) {
  return is_list(value) || nb::isinstance<nb::int_>(value) || nb::isinstance<nb::float_>(value) ||
         PyRange_Check(value.ptr());
}

}  // namespace

Borrowed::~Borrowed() {
  for (Py_buffer& buffer : buffers_) PyBuffer_Release(&buffer);
}

bool Borrowed::try_view(nb::handle array, TensorView& view) {
  Py_buffer& buffer = buffers_.emplace_back();
  if (PyObject_GetBuffer(array.ptr(), &buffer, PyBUF_RECORDS_RO) != 0) {
    PyErr_Clear();
    buffers_.pop_back();
    return false;
  }
  const std::optional<DType> dtype = dtype_of(buffer.format, buffer.itemsize);
  if (!dtype) return false;
  view = {*dtype, {buffer.shape, buffer.shape + buffer.ndim}, buffer.buf, {}, buffer.readonly == 0};
  if (PyBuffer_IsContiguous(&buffer, 'C') == 0)
    view.strides.assign(buffer.strides, buffer.strides + buffer.ndim);
  return true;
}

TensorView Borrowed::view(std::string_view name, nb::handle array,
                          const std::optional<TensorInfo>& input) {
  if (input && may_be_plain(array)) {
    return view(name, call_helper("for_input", name, array, numpy_dtype(input->dtype),
                                  sizes_of(*input, 0)));
  }
  if (PyCapsule_CheckExact(array.ptr())) return loans_.take_capsule(name, array);
  TensorView view;
  if (try_view(array, view)) return view;
  if (std::optional<TensorView> lent = loans_.try_exchange(name, array)) return *std::move(lent);
  const nb::object converted = call_helper("as_capsule_or_buffer", name, array, stream());
  if (PyCapsule_CheckExact(converted.ptr())) {
    view = loans_.take_capsule(name, converted);
    if (!view.location.is_host()) loans_.keep_stream();
    return view;
  }
  const std::optional<DType> dtype = dtype_named(nb::cast<std::string>(converted[1]));
  if (dtype == DType::String) return view_of_strings(name, converted[0]);
  if (!dtype || !try_view(converted[0], view)) fail("{} has no usable buffer", quote(name));
  view.dtype = *dtype;
  return view;
}

TensorView Borrowed::view_of_strings(std::string_view name, nb::handle array) {
  const Tensor borrowed(DType::String, nb::cast<std::vector<std::int64_t>>(array.attr("shape")));
  const auto elements = nb::cast<nb::list>(array.attr("ravel")().attr("tolist")());
  text_owners_.push_back(elements);
  auto string = borrowed.values<std::string_view>().begin();
  for (nb::handle element : elements) {
    if (!nb::try_cast(element, *string)) {
      if (!nb::isinstance<nb::bytes>(element))
        element = text_owners_.emplace_back(call_helper("encoded", name, element));
      const auto bytes = nb::borrow<nb::bytes>(element);
      *string = {bytes.c_str(), bytes.size()};
    }
    ++string;
  }
  TensorView view = strings_.emplace_back(borrowed).view();
  view.writable = false;
  return view;
}

std::vector<TensorView> Borrowed::item_views(nb::handle items,
                                             const std::optional<TensorInfo>& input) {
  std::vector<TensorView> views;
  for (const nb::handle item : items) views.push_back(view(input->name, item, input));
  return views;
}

Views Borrowed::views(const nb::dict& values, const FindInput& find_input) {
  Views views;
  for (const auto& [key, value] : values) {
    std::string name;
    if (!nb::try_cast(key, name)) fail("names must be strings, not {}", nb::repr(key).c_str());
    const bool is_array =
        PyObject_CheckBuffer(value.ptr()) != 0 || PyCapsule_CheckExact(value.ptr());
    const std::optional<TensorInfo> input =
        find_input && !is_array ? find_input(name) : std::nullopt;
    if (input && input->is_sequence && is_list(value)) {
      views[name] = item_views(value, input);
    } else if (input && input->key_dtype) {
      const nb::object lists =
          call_helper("keys_and_values", name, value, numpy_dtype(*input->key_dtype),
                      numpy_dtype(input->dtype));
      views[name] = std::vector{view(name, lists[0]), view(name, lists[1])};
    } else if (!input || !input->is_optional || !value.is_none()) {
      views[name] = view(name, value, input);
    }
  }
  return views;
}

nb::object to_numpy(const Tensor& tensor) {
  if (tensor.dtype() == DType::String) {
    nb::list strings;
    for (const std::string_view string : tensor.values<std::string_view>()) {
      const auto decode = [&] {
        return PyUnicode_DecodeUTF8(string.data(), std::ssize(string), "surrogateescape");
      };
      strings.append(result_of(decode));
    }
    return call_helper("string_array", strings, tensor.shape());
  }
  const nb::capsule owner(new Tensor(tensor),
                          [](void* held) noexcept { delete static_cast<Tensor*>(held); });
  const std::vector<std::size_t> shape(tensor.shape().begin(), tensor.shape().end());
  nb::object array = nb::ndarray<nb::numpy>(tensor.data(), shape.size(), shape.data(), owner,
                                            nullptr, dlpack_type(tensor.dtype()))
                         .cast();
  const bool is_foreign = tensor.dtype() == DType::BF16 || narrow_types.contains(tensor.dtype());
  return is_foreign ? array.attr("view")(numpy_dtype(tensor.dtype())) : array;
}

nb::object to_python(const Tensor& tensor, Stream stream) {
  return tensor.location().is_host() ? to_numpy(tensor) : nb::cast(DeviceArray{tensor, stream});
}

nb::object to_python(const Output& output, Stream stream) {
  if (!output.has_value()) return nb::none();
  if (const auto* tensor = std::get_if<Tensor>(&output.value)) return to_python(*tensor, stream);
  if (const auto* maps = std::get_if<Maps>(&output.value)) {
    return call_helper("as_dicts", to_numpy(maps->keys), to_numpy(maps->values));
  }
  nb::list items;
  for (const Tensor& item : output.sequence()) items.append(to_python(item, stream));
  return items;
}

nb::object numpy_dtype(DType dtype) { return helper("DTYPES")[nb::cast(name_of(dtype))]; }

}  // namespace tenon
