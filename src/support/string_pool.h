// Numbers strings, so that a tensor of them is a tensor of integers. Equal strings get one number,
// and the empty string is 0.
#pragma once

#include <cstdint>
#include <deque>
#include <string>
#include <unordered_map>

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
  const StringPool* base_ = nullptr;
  std::int64_t first_ = 0;
  std::deque<std::string> texts_;
  std::unordered_map<std::string_view, std::int64_t> ids_;
};

}  // namespace tenon
