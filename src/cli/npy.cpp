#include "cli/npy.h"

#include <algorithm>
#include <array>
#include <fstream>
#include <set>

#include "ir/scanner.h"
#include "support/error.h"
#include "support/mapping.h"
#include "support/tensor_data.h"
#include "support/text.h"
#include "support/utf8.h"

namespace tenon {
namespace {

constexpr std::string_view magic = "\x93NUMPY";

/// NumPy's own limit.
constexpr std::size_t max_npy_rank = 64;
constexpr std::size_t max_written_header_bytes = 1024;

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
  if (known == type_codes.end()) {
    const bool is_text = code.find_first_of("OSU") == 0;
    fail("the element type {} is not supported{}", quote(type),
         is_text ? "; give strings as a .pb file" : "");
  }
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

/// As NumPy holds them: a row of code points for each, filled up with zeros. A byte that is not
/// UTF-8 becomes a surrogate, as in Python.
Tensor code_points_of(const Tensor& strings) {
  constexpr std::int32_t first_surrogate = 0xdc00;
  std::vector<std::vector<std::int32_t>> rows;
  int64_t width = 1;
  for (std::string_view text : strings.values<std::string_view>()) {
    std::vector<std::int32_t>& row = rows.emplace_back();
    while (!text.empty()) {
      const auto byte = static_cast<unsigned char>(text[0]);
      const std::int32_t code = take_code_point(text);
      row.push_back(code == invalid_code_point ? first_surrogate + byte : code);
    }
    width = std::max(width, std::ssize(row));
  }
  Tensor table(DType::I32, {strings.size(), width});
  std::ranges::fill(table.values<std::int32_t>(), 0);
  for (int64_t i = 0; i < strings.size(); ++i)
    std::ranges::copy(rows[i], table.values<std::int32_t>().begin() + i * width);
  return table;
}

std::string type_code_of(DType dtype) {
  const auto* const type =
      std::ranges::find(type_codes, dtype, [](const auto& entry) { return entry.second; });
  if (type == type_codes.end()) fail("a .npy file cannot hold {}", name_of(dtype));
  return std::string(type->first);
}

}  // namespace

bool is_npy(std::string_view file) { return file.starts_with(magic); }

Tensor parse_npy(std::span<const std::byte> file) {
  refuse_lfs_pointer(file);
  const std::string_view text(reinterpret_cast<const char*>(file.data()), file.size());
  if (!is_npy(text) || text.size() < 12) fail("not a .npy file");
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

void write_npy(const std::string& path, const Tensor& tensor) {
  const bool is_text = tensor.dtype() == DType::String;
  const Tensor stored = is_text ? code_points_of(tensor) : tensor;
  const std::string type =
      is_text ? fmt::format("U{}", stored.shape()[1]) : type_code_of(tensor.dtype());
  std::string dict =
      fmt::format("{{'descr': '<{}', 'fortran_order': False, 'shape': ({})}}", type,
                  join(tensor.shape(), " ", [](int64_t size) { return fmt::format("{},", size); }));
  // The data starts at a multiple of 64, after ten bytes of preamble and a newline.
  dict.resize(round_up(std::ssize(dict) + 11, 64) - 11, ' ');
  dict += '\n';
  const std::string header = std::string(magic) + '\1' + '\0' +
                             static_cast<char>(dict.size() % 256) +
                             static_cast<char>(dict.size() / 256) + dict;
  const std::array pieces{std::as_bytes(std::span(header)), bytes_in(stored)};
  in_context(path, [&] { replace_file(path, pieces); });
}

// NumPy puts a comma after the shape, and none after the last of several sizes.
bool was_written_by_tenon(const std::string& path) {
  std::string start(max_written_header_bytes, '\0');
  std::ifstream(path, std::ios::binary).read(start.data(), std::ssize(start));
  const std::string_view header = std::string_view(start).substr(0, start.find('\n'));
  const auto has = [&](std::string_view text) { return header.find(text) != std::string::npos; };
  return is_npy(header) && has("{'descr': '<") && (has(",)}") || has("'shape': ()}"));
}

}  // namespace tenon
