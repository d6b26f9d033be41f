#include "support/string_pool.h"

#include <utility>

#include "support/error.h"
#include "support/tensor_data.h"

namespace tenon {

int64_t StringPool::intern(std::string_view text) {
  const std::size_t hash = std::hash<std::string_view>()(text);
  for (const StringPool* pool = base_; pool != nullptr; pool = pool->base_) {
    if (const Slot& slot = pool->slots_[pool->place_of(text, hash)]; slot.is_taken())
      return pool->first_ + slot.position;
  }
  if (2 * texts_.size() >= slots_.size()) double_slots();
  Slot& slot = slots_[place_of(text, hash)];
  if (!slot.is_taken()) {
    auto* copy = static_cast<char*>(characters_.allocate(text.size() + 1, 1));
    texts_.emplace_back(copy, text.copy(copy, text.size()));
    slot = {hash, std::ssize(texts_) - 1};
  }
  return first_ + slot.position;
}

std::size_t StringPool::place_of(std::string_view text, std::size_t hash) const {
  for (std::size_t place = hash;; ++place) {
    place &= slots_.size() - 1;
    const Slot& slot = slots_[place];
    if (!slot.is_taken() || (slot.hash == hash && texts_[slot.position] == text)) return place;
  }
}

void StringPool::double_slots() {
  for (const Slot& slot : std::exchange(slots_, std::vector<Slot>(2 * slots_.size()))) {
    if (slot.is_taken()) slots_[place_of(texts_[slot.position], slot.hash)] = slot;
  }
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
  const auto* id = reinterpret_cast<const int64_t*>(ids.data());
  for (std::string_view& string : borrowed.values<std::string_view>()) string = text(*id++);
  return Tensor::copy_of(borrowed.view());
}

}  // namespace tenon
