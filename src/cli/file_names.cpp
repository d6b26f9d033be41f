#include "cli/file_names.h"

#include "support/error.h"
#include "support/tensor_data.h"
#include "support/utf8.h"

namespace tenon {

std::string escaped(std::string_view name, std::size_t max_bytes) {
  std::string text;
  while (!name.empty()) {
    const std::string_view rest = name;
    const std::int32_t code = take_code_point(name);
    const std::string letter = code < ' ' || code == '/' || code == '%'
                                   ? fmt::format("%{:02X}", static_cast<unsigned char>(rest[0]))
                                   : std::string(rest.substr(0, rest.size() - name.size()));
    if (text.size() + letter.size() > max_bytes) break;
    text += letter;
  }
  return text;
}

std::string hashed(std::string_view name) {
  constexpr std::size_t max_hashed_bytes = 200;  // leaves room for a hash and an item's number
  return fmt::format("{}%~{:016x}", escaped(name, max_hashed_bytes),
                     hash_bytes(std::as_bytes(std::span(name))));
}

void make_folder(const std::filesystem::path& path) {
  std::error_code error;
  std::filesystem::create_directories(path, error);
  if (error) fail("{}: cannot make the folder: {}", path.native(), error.message());
}

}  // namespace tenon
