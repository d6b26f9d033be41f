#include "cli/npy.h"

#include <algorithm>
#include <array>
#include <set>

#include "ir/scanner.h"
#include "support/error.h"
#include "support/mapping.h"
#include "support/tensor_data.h"
#include "support/text.h"

namespace tenon {
namespace {

constexpr std::string_view magic = "\x93NUMPY";

/// NumPy's own limit.
constexpr std::size_t max_npy_rank = 64;

/// NumPy has no bf16 of its own, and saves ml_dtypes' as two bytes of no type.
constexpr auto type_codes = std::to_array<std::pair<std::string_view, DType>>({
    {"f2", DType::F16},
    {"f4", DType::F32},
    {"f8", DType::F64},
    {"i1", DType::I8},
    {"i2", DType::I16},
    {"i4", DType::I32},
    {"i8", DType::I64},
    {"u1", DType::U8},
    {"u2", DType::U16},
    {"u4", DType::U32},
    {"u8", DType::U64},
    {"b1", DType::Bool},
    {"V2", DType::BF16},
});

struct Header {
  DType dtype = DType::F32;
  bool is_big_endian = false;
  bool is_fortran_order = false;
  std::vector<int64_t> shape;
};

void parse_type(Scanner& in, Header& header) {
  if (in.peek() != '"') fail("structured arrays are not supported");
  const std::string type = in.quoted();
  const std::string_view code =
      std::string_view(type).substr(std::min(type.find_first_not_of("<>|="), type.size()));
  const auto* const known =
      std::ranges::find(type_codes, code, [](const auto& entry) { return entry.first; });
  if (known == type_codes.end()) fail("the element type {} is not supported", quote(type));
  header.dtype = known->second;
  header.is_big_endian = type.starts_with('>');
}

std::vector<int64_t> parse_shape(Scanner& in) {
  std::vector<int64_t> shape;
  for (in.expect("("); !in.accept(")"); in.accept(",")) {
    if (shape.size() == max_npy_rank) fail("the shape has more than {} axes", max_npy_rank);
    shape.push_back(in.integer());
    in.accept("L");
  }
  return shape;
}

/// The header is a Python dict.
Header parse_header(std::string text) {
  std::ranges::replace(text, '\'', '"');
  Scanner in(text);
  Header header;
  std::set<std::string> missing{"descr", "fortran_order", "shape"};
  in.expect("{");
  for (; !in.accept("}"); in.accept(",")) {
    const std::string key = in.quoted();
    missing.erase(key);
    in.expect(":");
    if (key == "descr") {
      parse_type(in, header);
    } else if (key == "fortran_order") {
      header.is_fortran_order = in.accept("True");
      if (!header.is_fortran_order) in.expect("False");
    } else if (key == "shape") {
      header.shape = parse_shape(in);
    } else {
      fail("unknown key {}", quote(key));
    }
  }
  if (!missing.empty()) fail("it lacks the type, the order or the shape");
  return header;
}

}  // namespace

Tensor parse_npy(std::span<const std::byte> file) {
  refuse_lfs_pointer(file);
  const std::string_view text(reinterpret_cast<const char*>(file.data()), file.size());
  if (text.starts_with("PK")) fail("this is an .npz archive; save each array with numpy.save");
  if (!text.starts_with(magic) || text.size() < 12) fail("not a .npy file");
  const bool is_version_1 = text[magic.size()] == 1;
  const std::size_t header_start = is_version_1 ? 10 : 12;
  const std::size_t header_bytes = integer_at(is_version_1 ? DType::U16 : DType::U32, &file[8], 0);
  if (header_start + header_bytes > file.size()) fail("the .npy file is truncated");
  const Header header = in_context("the .npy header", [&] {
    return parse_header(std::string(text.substr(header_start, header_bytes)));
  });

  const std::span<const std::byte> data = file.subspan(header_start + header_bytes);
  const int64_t bytes = byte_count(header.dtype, header.shape);
  if (std::ssize(data) < bytes) {
    fail("the .npy file is truncated: {} needs {} bytes, and it has {}",
         type_text(header.dtype, header.shape), bytes, data.size());
  }
  TensorView view{header.dtype, header.shape, const_cast<std::byte*>(data.data())};
  const int64_t width = bytes_of(header.dtype);
  int64_t stride = width;
  for (std::size_t axis = 0; header.is_fortran_order && bytes != 0 && axis < header.shape.size();
       ++axis) {
    view.strides.push_back(stride);
    stride *= header.shape[axis];
  }
  Tensor tensor = Tensor::copy_of(view);
  for (int64_t at = 0; header.is_big_endian && at < bytes; at += width) {
    std::reverse(tensor.data() + at, tensor.data() + at + width);
  }
  return tensor;
}

Tensor read_npy(const std::string& path) {
  return in_context(path, [&] {
    const Mapping file = Mapping::of_file(path);
    Tensor tensor = parse_npy(file.bytes());
    file.require_unchanged();
    return tensor;
  });
}

void write_npy(const std::string& path, const Tensor& tensor) {
  const auto* const type =
      std::ranges::find(type_codes, tensor.dtype(), [](const auto& entry) { return entry.second; });
  if (type == type_codes.end()) fail("a .npy file cannot hold {}", name_of(tensor.dtype()));
  std::string dict =
      fmt::format("{{'descr': '<{}', 'fortran_order': False, 'shape': ({})}}", type->first,
                  join(tensor.shape(), " ", [](int64_t size) { return fmt::format("{},", size); }));
  // The data starts at a multiple of 64, after ten bytes of preamble and a newline.
  dict.resize(round_up(std::ssize(dict) + 11, 64) - 11, ' ');
  dict += '\n';
  const std::string header = std::string(magic) + '\1' + '\0' +
                             static_cast<char>(dict.size() % 256) +
                             static_cast<char>(dict.size() / 256) + dict;
  const std::array pieces{std::as_bytes(std::span(header)), bytes_in(tensor)};
  in_context(path, [&] { replace_file(path, pieces); });
}

}  // namespace tenon
