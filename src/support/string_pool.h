// Numbers strings, so that a tensor of them is a tensor of integers. Equal strings get one number,
// and the empty string is 0.
#pragma once

#include <cstdint>
#include <memory_resource>
#include <string_view>
#include <vector>

#include "tenon/tensor.h"

namespace tenon {

class StringPool {
 public:
  StringPool() { intern(""); }
  /// Goes on from `base`, which must outlive it and not change.
  explicit StringPool(const StringPool* base) : base_(base), first_(base->size()) {}
  StringPool(const StringPool&) = delete;
  StringPool& operator=(const StringPool&) = delete;

  std::int64_t size() const { return first_ + std::ssize(texts_); }
  std::int64_t intern(std::string_view text);
  /// It stays valid while the pool grows.
  std::string_view text(std::int64_t id) const;

  /// From `DType::String` to `DType::StringId`, and back.
  Tensor encode(const TensorView& strings);
  Tensor decode(const Tensor& ids) const;

 private:
  struct Slot {
    std::size_t hash = 0;
    std::int64_t position = -1;  // among the texts

    bool is_taken() const { return position >= 0; }
  };

  /// The slot that has the text, or the free one where it belongs.
  std::size_t place_of(std::string_view text, std::size_t hash) const;
  void double_slots();

  const StringPool* base_ = nullptr;
  std::int64_t first_ = 0;
  // A run fills a new pool, and an allocation for each string would be most of its time.
  std::pmr::monotonic_buffer_resource characters_;
  std::vector<std::string_view> texts_;
  std::vector<Slot> slots_ = std::vector<Slot>(16);  // a power of two, at most half taken
};

}  // namespace tenon
