#include "tenon/ir/attributes.h"

#include <algorithm>
#include <bit>

#include "support/error.h"
#include "support/tensor_data.h"

namespace tenon {
namespace {

struct Same {
  bool operator()(const Tensor& a, const Tensor& b) const { return identical(a, b); }
  bool operator()(double a, double b) const {
    return std::bit_cast<int64_t>(a) == std::bit_cast<int64_t>(b);
  }
  template <class A, class B>
  bool operator()(const A& a, const B& b) const {
    if constexpr (std::is_same_v<A, B>) {
      return a == b;
    } else {
      return false;
    }
  }
};

struct Hash {
  std::size_t operator()(const Size& size) const { return size.hash(); }
  std::size_t operator()(const Shape& sizes) const {
    std::size_t hash = 0;
    for (const Size& size : sizes) hash = hash_combine(hash, size.hash());
    return hash;
  }
  // A sample from each end tells weights apart without reading them all.
  std::size_t operator()(const Tensor& tensor) const {
    const std::span<const std::byte> bytes = bytes_in(tensor);
    const std::size_t sample = std::min<std::size_t>(bytes.size(), 1024);
    return hash_combine(hash_bytes(bytes.first(sample)), hash_bytes(bytes.last(sample)));
  }
  template <class T>
  std::size_t operator()(const T& value) const {
    return std::hash<T>{}(value);
  }
};

}  // namespace

void Attributes::set(std::string_view name, Attribute value) {
  const auto place = std::ranges::lower_bound(entries_, name, {}, &Entry::first);
  if (place != entries_.end() && place->first == name) {
    place->second = std::move(value);
  } else {
    entries_.emplace(place, name, std::move(value));
  }
}

const Attribute* Attributes::find(std::string_view name) const {
  const auto found = std::ranges::find(entries_, name, &Entry::first);
  return found == entries_.end() ? nullptr : &found->second;
}

const Attribute& Attributes::at(std::string_view name) const {
  const Attribute* found = find(name);
  if (found == nullptr) fail("attribute {} is missing", name);
  return *found;
}

int64_t Attributes::integer(std::string_view name) const {
  if (!size(name).is_constant()) fail("attribute {} must be a constant", name);
  return size(name).constant();
}

Ints Attributes::integers(std::string_view name) const {
  std::optional<Ints> values = constants_in(sizes(name));
  if (!values) fail("attribute {} must be a constant", name);
  return *std::move(values);
}

bool Attributes::operator==(const Attributes& other) const {
  return std::ranges::equal(entries_, other.entries_, [](const Entry& a, const Entry& b) {
    return a.first == b.first && std::visit(Same{}, a.second, b.second);
  });
}

std::size_t Attributes::hash() const {
  std::size_t hash = 0;
  for (const auto& [name, value] : entries_) hash = hash_combine(hash, std::visit(Hash{}, value));
  return hash;
}

}  // namespace tenon
