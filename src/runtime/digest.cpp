#include "runtime/digest.h"

#include <array>

#include "support/tensor_data.h"

namespace tenon {

std::uint64_t combined(std::uint64_t a, std::uint64_t b) {
  const std::array both{a, b};
  return hash_bytes(std::as_bytes(std::span(both)));
}

std::uint64_t digest_of(const TensorView& view) {
  const Tensor dense =
      view.is_dense() ? Tensor(view.dtype, view.shape, view.data, nullptr) : Tensor::copy_of(view);
  if (view.dtype != DType::String) return hash_bytes(bytes_in(dense));
  std::uint64_t digest = 0;
  for (const std::string_view text : dense.values<std::string_view>())
    digest = combined(digest, hash_bytes(std::as_bytes(std::span(text))));
  return digest;
}

std::uint64_t digest_of(const Views& inputs, std::string_view name) {
  const auto input = inputs.find(name);
  if (input == inputs.end()) return 0;
  if (const auto* tensor = std::get_if<TensorView>(&input->second)) return digest_of(*tensor);
  std::uint64_t digest = 1;
  for (const TensorView& item : std::get<std::vector<TensorView>>(input->second)) {
    digest = combined(digest, hash_bytes(std::as_bytes(std::span(item.shape))));
    digest = combined(digest, digest_of(item));
  }
  return digest;
}

}  // namespace tenon
