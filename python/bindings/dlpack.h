// Tensors that cross by DLPack, in both directions and without copies.
#pragma once

#include <nanobind/nanobind.h>

#include <memory>
#include <optional>
#include <vector>

#include "dlpack_abi.h"
#include "tenon/tensor.h"

namespace tenon {

namespace nb = nanobind;

/// A `CUstream`. The legacy default stream is always 0, though DLPack calls it 1.
using Stream = std::uintptr_t;

/// Holds what other libraries have lent for one run, and knows the stream on which it is ready.
class Loans {
 public:
  /// Without a `stream`, the run takes the one on which its first array's library is working.
  explicit Loans(std::optional<Stream> stream) : stream_(stream) {}

  /// Whoever made the capsule has seen to it that the stream may read it.
  TensorView take_capsule(std::string_view name, nb::handle capsule);
  /// The quick way to an array on a GPU. It gives nothing if the array lies elsewhere, or if its
  /// type has no exchange functions.
  std::optional<TensorView> try_exchange(std::string_view name, nb::handle array);

  Stream stream() const { return stream_.value_or(0); }
  /// For a caller that has had an array made ready on `stream()`, which must not change after that.
  void keep_stream() { stream_ = stream(); }

 private:
  template <class Loan>
  TensorView take(std::string_view name, nb::handle capsule);
  template <class Loan>
  void hold(Loan* loan);

  std::vector<std::unique_ptr<void, void (*)(void*)>> held_;
  std::optional<Stream> stream_;
};

/// A capsule that shares the tensor's memory, in DLPack 1's form or the older one.
nb::object lend(const Tensor& tensor, bool is_versioned);

/// What `later` is given from now on comes after what `earlier` has been given.
void order_streams(Location gpu, Stream earlier, Stream later);

}  // namespace tenon
