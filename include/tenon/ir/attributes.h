// The compile-time arguments of a node.
#pragma once

#include <string>
#include <variant>

#include "tenon/support/shape.h"

namespace tenon {

/// Integers are sizes, so that any of them may be symbolic.
using Attribute = std::variant<Size, std::vector<Size>, double, std::string, DType, Tensor>;
/// In the order of the alternatives above.
enum class AttributeKind : std::uint8_t { Int, Ints, Float, String, DType, Tensor };

class Attributes {
 public:
  using Entry = std::pair<std::string, Attribute>;

  Attributes() = default;
  Attributes(std::initializer_list<Entry> entries) {
    for (const auto& [name, value] : entries) set(name, value);
  }

  void set(std::string_view name, Attribute value);
  const Attribute* find(std::string_view name) const;
  /// Sorted by name.
  const std::vector<Entry>& entries() const { return entries_; }

  const Size& size(std::string_view name) const { return std::get<Size>(at(name)); }
  const Shape& sizes(std::string_view name) const { return std::get<Shape>(at(name)); }
  /// These two refuse symbolic values.
  int64_t integer(std::string_view name) const;
  Ints integers(std::string_view name) const;
  double number(std::string_view name) const { return std::get<double>(at(name)); }
  const std::string& text(std::string_view name) const { return std::get<std::string>(at(name)); }
  DType dtype(std::string_view name) const { return std::get<DType>(at(name)); }
  const Tensor& tensor(std::string_view name) const { return std::get<Tensor>(at(name)); }

  /// Floats and tensors compare by their bits.
  bool operator==(const Attributes& other) const;
  std::size_t hash() const;

 private:
  const Attribute& at(std::string_view name) const;

  std::vector<Entry> entries_;
};

}  // namespace tenon
