#include "tenon/ir/type.h"

#include "support/size_text.h"
#include "support/text.h"

namespace tenon {

void Message::append(std::string_view text) {
  if (text.empty()) return;
  if (pieces_.empty() || !std::holds_alternative<std::string>(pieces_.back())) {
    pieces_.emplace_back(std::string());
  }
  std::get<std::string>(pieces_.back()) += text;
}

void Message::append(const Size& size) {
  if (size.is_constant()) return append(size.str());
  pieces_.emplace_back(size);
}

void Message::append(const Shape& shape) {
  append("[");
  for (const Size& size : shape) {
    if (&size != shape.data()) append(",");
    append(size);
  }
  append("]");
}

void Message::append(const Type& type) {
  append(name_of(type.dtype));
  append(type.shape);
}

void Message::append(const Message& other) {
  for (const Piece& piece : other.pieces_) {
    std::visit([this](const auto& value) { this->append(value); }, piece);
  }
}

std::string Message::str() const {
  Shape sizes;
  for (const Piece& piece : pieces_) {
    if (const auto* size = std::get_if<Size>(&piece)) sizes.push_back(*size);
  }
  const std::vector<std::string> texts = texts_of(sizes);
  auto next = texts.begin();
  return join(pieces_, "", [&](const Piece& piece) {
    return std::holds_alternative<Size>(piece) ? *next++ : std::get<std::string>(piece);
  });
}

}  // namespace tenon
