#include "support/string_pool.h"

#include "support/error.h"
#include "support/tensor_data.h"

namespace tenon {

int64_t StringPool::intern(std::string_view text) {
  for (const StringPool* pool = this; pool != nullptr; pool = pool->base_) {
    if (const auto found = pool->ids_.find(text); found != pool->ids_.end()) return found->second;
  }
  const int64_t id = size();
  ids_.emplace(texts_.emplace_back(text), id);
  return id;
}

std::string_view StringPool::text(int64_t id) const {
  if (id < 0 || id >= size()) fail("there is no string with the number {}", id);
  return id < first_ ? base_->text(id) : texts_[id - first_];
}

Tensor StringPool::encode(const TensorView& strings) {
  const Tensor dense(DType::String, strings.shape);
  copy_elements(strings, dense.view());
  Tensor ids(DType::StringId, strings.shape);
  auto* id = reinterpret_cast<int64_t*>(ids.data());
  for (const std::string_view string : dense.values<std::string_view>()) *id++ = intern(string);
  return ids;
}

Tensor StringPool::decode(const Tensor& ids) const {
  const Tensor borrowed(DType::String, ids.shape());
  int64_t i = 0;
  for (std::string_view& string : borrowed.values<std::string_view>()) {
    string = text(integer_at(ids, i++));
  }
  return Tensor::copy_of(borrowed.view());
}

}  // namespace tenon
