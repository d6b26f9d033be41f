#include "dlpack.h"

#include <algorithm>
#include <array>

#include "runtime/cuda/driver.h"
#include "support/error.h"
#include "support/text.h"

namespace tenon {
namespace {

using dlpack::DeviceKind;
using dlpack::TypeCode;

struct NamedType {
  DType dtype;
  dlpack::Type type;
};

constexpr auto types = std::to_array<NamedType>({
    {DType::F32, {TypeCode::Float, 32}},
    {DType::I64, {TypeCode::Int, 64}},
    {DType::BF16, {TypeCode::BFloat, 16}},
    {DType::F16, {TypeCode::Float, 16}},
    {DType::F64, {TypeCode::Float, 64}},
    {DType::Bool, {TypeCode::Bool, 8}},
    {DType::I8, {TypeCode::Int, 8}},
    {DType::I16, {TypeCode::Int, 16}},
    {DType::I32, {TypeCode::Int, 32}},
    {DType::U8, {TypeCode::UInt, 8}},
    {DType::U16, {TypeCode::UInt, 16}},
    {DType::U32, {TypeCode::UInt, 32}},
    {DType::U64, {TypeCode::UInt, 64}},
    {DType::F8E4M3FN, {TypeCode::F8E4M3FN, 8}},
    {DType::F8E4M3FNUZ, {TypeCode::F8E4M3FNUZ, 8}},
    {DType::F8E5M2, {TypeCode::F8E5M2, 8}},
    {DType::F8E5M2FNUZ, {TypeCode::F8E5M2FNUZ, 8}},
    {DType::F8E8M0, {TypeCode::F8E8M0, 8}},
});

TensorView view_of(std::string_view name, const dlpack::Array& array) {
  const auto* known = std::ranges::find(types, array.type, &NamedType::type);
  if (known == types.end()) fail("{} has an element type that is not supported", quote(name));
  if (array.device != DeviceKind::Cpu && array.device != DeviceKind::Cuda)
    fail("{} lies neither in the host's memory nor in a CUDA device's", quote(name));
  TensorView view{known->dtype,
                  {array.shape, array.shape + array.rank},
                  static_cast<std::byte*>(array.data) + array.byte_offset,
                  {},
                  true};
  if (array.device == DeviceKind::Cuda) view.location = {Location::Kind::Cuda, array.ordinal};
  for (int axis = 0; array.strides != nullptr && axis < array.rank; ++axis)
    view.strides.push_back(array.strides[axis] * bytes_of(view.dtype));
  if (view.is_dense()) view.strides.clear();
  return view;
}

TensorView view_of(std::string_view name, const dlpack::OldLoan& loan) {
  return view_of(name, loan.array);
}

TensorView view_of(std::string_view name, const dlpack::Loan& loan) {
  if (loan.version.major != dlpack::Version().major)
    fail("{} comes by DLPack {}, which is not supported", quote(name), loan.version.major);
  TensorView view = view_of(name, loan.array);
  view.writable = (loan.flags & (dlpack::Loan::read_only | dlpack::Loan::copied)) == 0;
  return view;
}

const dlpack::Exchange* exchange_of(nb::handle array) {
  const nb::object table = nb::getattr(array.type(), "__dlpack_c_exchange_api__", nb::none());
  if (PyCapsule_IsValid(table.ptr(), dlpack::Exchange::name) == 0) return nullptr;
  const auto* exchange =
      static_cast<dlpack::Exchange*>(PyCapsule_GetPointer(table.ptr(), dlpack::Exchange::name));
  const dlpack::Exchange* known = exchange;
  while (known != nullptr && known->version.major != dlpack::Version().major) known = known->older;
  return known;
}

/// A loan with all that it points to.
template <class Loan>
struct Lent {
  Tensor tensor;
  std::vector<std::int64_t> strides;
  Loan loan = {};
};

template <class Loan>
void release_unless_taken(PyObject* capsule) {
  if (PyCapsule_IsValid(capsule, Loan::name) == 0) return;
  auto* loan = static_cast<Loan*>(PyCapsule_GetPointer(capsule, Loan::name));
  loan->release(loan);
}

template <class Loan>
nb::object capsule_of(const Tensor& tensor, dlpack::Type type) {
  const int rank = static_cast<int>(tensor.shape().size());
  auto lent = std::make_unique<Lent<Loan>>(tensor, std::vector<std::int64_t>(rank, 1));
  for (int axis = rank - 1; axis > 0; --axis)
    lent->strides[axis - 1] = lent->strides[axis] * tensor.shape()[axis];
  lent->loan.array = {.data = tensor.data(),
                      .device = tensor.location().is_host() ? DeviceKind::Cpu : DeviceKind::Cuda,
                      .ordinal = tensor.location().ordinal,
                      .rank = rank,
                      .type = type,
                      .shape = lent->tensor.shape().data(),
                      .strides = lent->strides.data()};
  lent->loan.release = [](Loan* loan) { delete static_cast<Lent<Loan>*>(loan->context); };
  PyObject* capsule = PyCapsule_New(&lent->loan, Loan::name, release_unless_taken<Loan>);
  if (capsule == nullptr) throw nb::python_error();
  Loan& loan = lent->loan;
  loan.context = lent.release();
  return nb::steal(capsule);
}

}  // namespace

template <class Loan>
void Loans::hold(Loan* loan) {
  held_.emplace_back(loan, [](void* held) {
    const nb::error_scope pending;  // the lender may run Python code, while a run's error is raised
    auto* ended = static_cast<Loan*>(held);
    if (ended->release != nullptr) ended->release(ended);
  });
}

template <class Loan>
TensorView Loans::take(std::string_view name, nb::handle capsule) {
  auto* loan = static_cast<Loan*>(PyCapsule_GetPointer(capsule.ptr(), Loan::name));
  PyCapsule_SetName(capsule.ptr(), Loan::used_name);
  PyCapsule_SetDestructor(capsule.ptr(), nullptr);
  hold(loan);
  return view_of(name, *loan);
}

TensorView Loans::take_capsule(std::string_view name, nb::handle capsule) {
  using dlpack::Loan, dlpack::OldLoan;
  if (PyCapsule_IsValid(capsule.ptr(), OldLoan::name) != 0) return take<OldLoan>(name, capsule);
  if (PyCapsule_IsValid(capsule.ptr(), Loan::name) != 0) return take<Loan>(name, capsule);
  fail("{} is no unused DLPack capsule", quote(name));
}

std::optional<TensorView> Loans::try_exchange(std::string_view name, nb::handle array) {
  const dlpack::Exchange* exchange = exchange_of(array);
  if (exchange == nullptr) return std::nullopt;
  dlpack::Loan* loan = nullptr;
  if (exchange->lend(array.ptr(), &loan) != 0) {
    PyErr_Clear();  // the slow way meets the same fault, and names the array
    return std::nullopt;
  }
  hold(loan);
  if (loan->array.device != DeviceKind::Cuda) return std::nullopt;
  TensorView view = view_of(name, *loan);
  void* current = nullptr;
  if (exchange->current_stream(DeviceKind::Cuda, loan->array.ordinal, &current) != 0)
    throw nb::python_error();
  const auto producer = reinterpret_cast<Stream>(current);
  if (!stream_) stream_ = producer;
  order_streams(view.location, producer, stream());
  return view;
}

nb::object lend(const Tensor& tensor, bool is_versioned) {
  const auto* known = std::ranges::find(types, tensor.dtype(), &NamedType::dtype);
  if (known == types.end()) throw nb::buffer_error("DLPack has no name for this element type");
  return is_versioned ? capsule_of<dlpack::Loan>(tensor, known->type)
                      : capsule_of<dlpack::OldLoan>(tensor, known->type);
}

void order_streams(Location gpu, Stream earlier, Stream later) {
  if (earlier != later) cuda::Gpu::numbered(gpu.ordinal).order_streams(earlier, later);
}

}  // namespace tenon
