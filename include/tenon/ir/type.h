// The type of a value, and the run-time checks that typing leaves behind.
#pragma once

#include <string>
#include <variant>

#include "tenon/support/shape.h"

namespace tenon {

struct Type {
  DType dtype = DType::F32;
  Shape shape;

  int64_t rank() const { return std::ssize(shape); }
  Size count() const { return product(shape); }
  Size bytes() const { return count() * bytes_of(dtype); }
  /// "f32[batch,128]".
  std::string str() const { return std::string(name_of(dtype)) + list_text(shape); }
  bool operator==(const Type&) const = default;
};

inline Type type_of(const Tensor& tensor) { return {tensor.dtype(), shape_of(tensor.shape())}; }

/// Text with sizes in it, which a run fills in with their values.
class Message {
 public:
  using Piece = std::variant<std::string, Size>;

  Message() = default;
  /// Each `{}` in `format` takes the next argument: a string, a size, a shape or a type.
  template <class... Args>
  explicit Message(std::string_view format, const Args&... args) {
    (append_next(format, args), ...);
    append(format);
  }

  void append(std::string_view text);
  void append(const Size& size);
  void append(const Shape& shape);
  void append(const Type& type);
  void append(const Message& other);

  const std::vector<Piece>& pieces() const { return pieces_; }
  std::string str() const;

 private:
  template <class Arg>
  void append_next(std::string_view& format, const Arg& arg) {
    const std::size_t slot = format.find("{}");
    append(format.substr(0, slot));
    append(arg);
    format.remove_prefix(slot + 2);
  }

  std::vector<Piece> pieces_;
};

/// Something that an operator needs of the sizes and that only a run can confirm.
struct Check {
  Condition condition;
  Message message;
};

}  // namespace tenon
