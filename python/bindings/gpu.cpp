#include "gpu.h"

#include <nanobind/stl/optional.h>
#include <nanobind/stl/pair.h>
#include <nanobind/stl/vector.h>

#include <bit>

#include "arrays.h"
#include "calls.h"
#include "runtime/cuda/driver.h"

namespace tenon {
namespace {

using Pair = std::pair<int, int>;

/// In `__dlpack__`, the streams that stand for "do not order them" and for the legacy default.
constexpr std::intptr_t unordered = -1;
constexpr std::intptr_t legacy_default = 1;

Pair device_of(const DeviceArray& array) {
  return {static_cast<int>(dlpack::DeviceKind::Cuda), array.tensor.location().ordinal};
}

Tensor downloaded(const DeviceArray& array) {
  return without_gil([&] {
    const Tensor& source = array.tensor;
    Tensor copy(source.dtype(), source.shape());
    if (copy.bytes() == 0) return copy;
    const cuda::Gpu& gpu = cuda::Gpu::numbered(source.location().ordinal);
    const cuda::CurrentContext context(gpu);
    auto* const stream = std::bit_cast<cuda::StreamHandle>(array.stream);
    gpu.driver.download(copy.data(), source.data(), source.bytes(), stream);
    gpu.driver.synchronize_stream(stream);
    return copy;
  });
}

nb::object to_capsule(const DeviceArray& array, std::optional<std::intptr_t> stream,
                      std::optional<Pair> max_version, std::optional<Pair> device,
                      std::optional<bool> copy) {
  const bool is_versioned = max_version && max_version->first >= 1;
  if (device == Pair(static_cast<int>(dlpack::DeviceKind::Cpu), 0) && copy.value_or(true))
    return lend(downloaded(array), is_versioned);
  if (copy.value_or(false) || (device && device != device_of(array)))
    throw nb::buffer_error("a DeviceArray is either shared on its own GPU, or copied to the CPU");
  const std::intptr_t consumer = stream.value_or(legacy_default);
  if (consumer < unordered) throw nb::value_error("that is no CUDA stream");
  if (consumer != unordered)
    order_streams(array.tensor.location(), array.stream, consumer == legacy_default ? 0 : consumer);
  return lend(array.tensor, is_versioned);
}

/// NumPy casts the result to `dtype` itself.
nb::object to_array(const DeviceArray& array, nb::handle /*dtype*/, std::optional<bool> copy) {
  if (!copy.value_or(true)) throw nb::value_error("a DeviceArray reaches NumPy only as a copy");
  return to_numpy(downloaded(array));
}

void bind_device_array(nb::module_& module) {
  const auto optional = [](const char* name) { return nb::arg(name) = nb::none(); };
  nb::class_<DeviceArray>(module, "DeviceArray", "A result in a GPU's memory, to take by DLPack.")
      .def_prop_ro(
          "shape",
          [](const DeviceArray& array) { return nb::tuple(nb::cast(array.tensor.shape())); })
      .def_prop_ro("dtype",
                   [](const DeviceArray& array) { return numpy_dtype(array.tensor.dtype()); })
      .def("__dlpack_device__", device_of)
      .def("__dlpack__", to_capsule, nb::kw_only(), optional("stream"), optional("max_version"),
           optional("dl_device"), optional("copy"))
      .def("__array__", to_array, optional("dtype"), optional("copy"))
      .def("__repr__", [](nb::handle array) {
        return nb::str("DeviceArray(shape={0.shape}, dtype={0.dtype})").format(array);
      });
}

/// The context manager `using_gpu`.
struct GpuChoice {
  explicit GpuChoice(int ordinal) : gpu(cuda::Gpu::numbered(ordinal)) {}

  const cuda::Gpu& gpu;
  std::vector<std::shared_ptr<cuda::CurrentContext>> entered;
};

}  // namespace

void bind_gpu(nb::module_& module) {
  bind_device_array(module);
  nb::class_<GpuChoice>(module, "using_gpu",
                        "Within it, this thread compiles and loads for that GPU.")
      .def(nb::init<int>())
      .def("__enter__",
           [](GpuChoice& choice) {
             choice.entered.push_back(std::make_shared<cuda::CurrentContext>(choice.gpu));
           })
      .def("__exit__", [](GpuChoice& choice, const nb::args&) {
        if (!choice.entered.empty()) choice.entered.pop_back();
      });
  module.def("gpu_capability", [](int ordinal) { return cuda::Gpu::numbered(ordinal).capability; });
}

}  // namespace tenon
