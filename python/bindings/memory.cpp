#include "memory.h"

#include <nanobind/stl/optional.h>
#include <nanobind/stl/string_view.h>
#include <nanobind/stl/vector.h>

#include <bit>
#include <cstring>

#include "arrays.h"
#include "calls.h"
#include "gpu.h"
#include "runtime/cuda/handles.h"
#include "support/error.h"
#include "support/tensor_data.h"
#include "support/text.h"

namespace tenon {
namespace {

using Shape = std::vector<std::int64_t>;

DType number_type(std::string_view name) {
  const std::optional<DType> dtype = dtype_named(name);
  if (!dtype || dtype == DType::String || dtype == DType::StringId)
    fail("{} is not a type of numbers", quote(name));
  return *dtype;
}

nb::object array_at(std::uintptr_t address, std::string_view dtype, Shape shape,
                    std::optional<int> gpu) {
  const Location location = gpu ? Location{Location::Kind::Cuda, *gpu} : Location();
  const Tensor tensor(number_type(dtype), std::move(shape), std::bit_cast<void*>(address), nullptr,
                      location);
  if (address == 0 && tensor.bytes() > 0) fail("the array's address is null");
  return to_python(tensor, 0);
}

nb::object new_array(std::string_view dtype_name, Shape shape, std::optional<int> ordinal) {
  const DType dtype = number_type(dtype_name);
  if (!ordinal) return to_numpy(Tensor(dtype, std::move(shape)));
  const cuda::Gpu& gpu = cuda::Gpu::numbered(*ordinal);
  const cuda::CurrentContext context(gpu);
  cuda::OwnedMemory memory = new_memory(gpu, cuda::MemoryKind::Device, byte_count(dtype, shape));
  const cuda::Deallocator deallocate = memory.get_deleter();
  const std::shared_ptr<std::byte> owner(memory.release(), [&gpu, deallocate](std::byte* data) {
    cuda::clean_up(gpu, [&] { gpu.drain(); });  // a library that borrowed it may still be at work
    deallocate(data);
  });
  const Location location{Location::Kind::Cuda, *ordinal};
  return to_python(Tensor(dtype, std::move(shape), owner.get(), owner, location), 0);
}

/// The tensor keeps the array, or what the capsule has lent, alive.
Tensor shared_tensor(nb::handle array) {
  const std::shared_ptr<Borrowed> borrowed = shared_with_gil<Borrowed>();
  const TensorView view = borrowed->view("array", array);
  if (view.dtype == DType::String || !view.is_dense()) fail("expected a dense array of numbers");
  return {view.dtype, view.shape, view.data, borrowed, view.location};
}

void wait_for_stream(int ordinal, Stream stream) {
  without_gil([&] {
    const cuda::Gpu& gpu = cuda::Gpu::numbered(ordinal);
    const cuda::CurrentContext context(gpu);
    gpu.driver.synchronize_stream(std::bit_cast<cuda::StreamHandle>(stream));
  });
}

void copy_on_gpu(const Tensor& from, const Tensor& to) {
  const Location location = (to.location().is_host() ? from : to).location();
  const cuda::Gpu& gpu = cuda::Gpu::numbered(location.ordinal);
  const cuda::CurrentContext context(gpu);
  if (from.location().is_host()) {
    gpu.driver.upload(to.data(), from.data(), to.bytes(), nullptr);
  } else if (to.location().is_host()) {
    gpu.driver.download(to.data(), from.data(), to.bytes(), nullptr);
  } else {
    gpu.driver.copy(to.data(), from.data(), to.bytes(), nullptr);
  }
  gpu.driver.synchronize_stream(nullptr);
}

void copy_bytes(nb::handle source, nb::handle target) {
  const Tensor from = shared_tensor(source);
  const Tensor to = shared_tensor(target);
  if (from.bytes() != to.bytes()) {
    fail("cannot copy {} into {}", type_text(from.dtype(), from.shape()),
         type_text(to.dtype(), to.shape()));
  }
  if (to.bytes() == 0) return;
  without_gil([&] {
    if (!from.location().is_host() || !to.location().is_host()) return copy_on_gpu(from, to);
    std::memmove(to.data(), from.data(), to.bytes());
  });
}

}  // namespace

void bind_memory(nb::module_& module) {
  module.def("array_at", array_at, nb::arg(), nb::arg(), nb::arg(), nb::arg().none());
  module.def("new_array", new_array, nb::arg(), nb::arg(), nb::arg().none());
  module.def("address_of", [](nb::handle array) {
    return std::bit_cast<std::uintptr_t>(Borrowed().view("array", array).data);
  });
  module.def("to_dlpack", [](nb::handle array) { return lend(shared_tensor(array), false); });
  module.def("from_dlpack",
             [](const nb::capsule& capsule) { return to_python(shared_tensor(capsule), 0); });
  module.def("copy_bytes", copy_bytes);
  module.def("wait_for_stream", wait_for_stream);
  module.def("wait_for_gpu",
             [](int ordinal) { without_gil([&] { cuda::Gpu::numbered(ordinal).drain(); }); });
}

}  // namespace tenon
