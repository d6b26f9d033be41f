#include "frontends/language/gguf.h"

#include <algorithm>
#include <bit>
#include <cstring>

#include "frontends/gguf_types.h"
#include "support/error.h"
#include "support/tensor_data.h"
#include "support/text.h"

namespace tenon::language {
namespace {

constexpr int64_t default_alignment = 32;
constexpr int64_t max_tensors = 1 << 20;
constexpr int64_t max_tensor_rank = 4;
/// In all of the metadata. A value takes far more memory than its least size in the file, and the
/// largest tokenizers have a million.
constexpr int64_t max_values = 1 << 23;
constexpr int max_array_depth = 8;

enum class ValueType : std::uint32_t {  // NOLINT(performance-enum-size): the file has 32 bits
  U8,
  I8,
  U16,
  I16,
  U32,
  I32,
  F32,
  Bool,
  String,
  Array,
  U64,
  I64,
  F64,
};

struct TensorEntry {
  std::string name;
  Ints shape;
  const GgufType* type = nullptr;
  int64_t offset = 0;
};

class HeaderReader {
 public:
  explicit HeaderReader(std::span<const std::byte> bytes) : rest_(bytes) {}

  std::span<const std::byte> rest() const { return rest_; }

  std::string_view bytes(std::uint64_t count) {
    if (count > rest_.size()) fail("the file is truncated: its header needs {} more bytes", count);
    const std::string_view taken(reinterpret_cast<const char*>(rest_.data()), count);
    rest_ = rest_.subspan(count);
    return taken;
  }

  template <class Number>
  Number number() {
    Number value{};
    std::memcpy(&value, bytes(sizeof value).data(), sizeof value);
    return value;
  }

  std::string string() { return std::string(bytes(number<std::uint64_t>())); }

  template <class Number = std::uint64_t>
  int64_t at_most(int64_t limit, std::string_view what) {
    const auto value = number<Number>();
    if (std::cmp_greater(value, limit)) fail("{} is {}, and may be at most {}", what, value, limit);
    return static_cast<int64_t>(value);
  }

  /// Each value takes a byte at least.
  int64_t value_count() {
    const int64_t count = at_most(std::min<int64_t>(values_left_, std::ssize(rest_)),
                                  "a number of values in the metadata");
    values_left_ -= count;
    return count;
  }

  Json value(ValueType type, int depth = 0) {
    using enum ValueType;
    switch (type) {
      case U8: return number<std::uint8_t>();
      case I8: return number<std::int8_t>();
      case U16: return number<std::uint16_t>();
      case I16: return number<std::int16_t>();
      case U32: return number<std::uint32_t>();
      case I32: return number<std::int32_t>();
      case U64: return number<std::uint64_t>();
      case I64: return number<std::int64_t>();
      case F32: return number<float>();
      case F64: return number<double>();
      case Bool: return number<std::uint8_t>() != 0;
      case String: return string();
      case Array: return array(depth + 1);
    }
    fail("there is no type of value with the number {}", static_cast<std::uint32_t>(type));
  }

  TensorEntry tensor() {
    TensorEntry entry{string()};
    in_context("tensor " + quote(entry.name), [&] {
      entry.shape.resize(at_most<std::uint32_t>(max_tensor_rank, "its rank"));
      if (entry.shape.empty()) fail("it has no axis");
      for (int64_t& size : entry.shape) size = at_most(max_dimension, "a size");
      std::ranges::reverse(entry.shape);  // the file lists the innermost axis first
      const auto type = number<std::uint32_t>();
      entry.type = find_gguf_type(type);
      if (entry.type == nullptr) fail("there is no element type with the number {}", type);
      entry.offset = at_most(INT64_MAX, "its offset");
    });
    return entry;
  }

 private:
  Json array(int depth) {
    if (depth > max_array_depth) fail("its arrays nest more than {} deep", max_array_depth);
    const auto type = number<ValueType>();
    Json items = Json::array();
    for (int64_t left = value_count(); left > 0; --left) items.push_back(value(type, depth));
    return items;
  }

  std::span<const std::byte> rest_;
  int64_t values_left_ = max_values;
};

DType stored_dtype(const GgufType& type) {
  if (type.is_decoded) return DType::U8;
  if (type.name == "F32") return DType::F32;
  if (type.name == "F16") return DType::F16;
  if (type.name == "BF16") return DType::BF16;
  std::string known = "F32, F16, BF16";
  for (const GgufType& each : gguf_types)
    known += each.is_decoded ? fmt::format(", {}", each.name) : "";
  fail("the element type {} is not supported; these are: {}", type.name, known);
}

Weight weight_at(const TensorEntry& entry, const HeldBytes& file, int64_t data_start) {
  const GgufType& type = *entry.type;
  const DType dtype = stored_dtype(type);
  Ints stored = entry.shape;
  if (stored.back() % type.block_elements != 0)
    fail("a row of {} is no whole number of {} blocks", stored.back(), type.name);
  if (type.is_decoded) stored.back() = stored.back() / type.block_elements * type.block_bytes;
  const int64_t start = checked_add(data_start, entry.offset);
  const int64_t end = checked_add(start, byte_count(dtype, stored));
  if (end > std::ssize(file.bytes))
    fail("the file is truncated: it has {} bytes, and {} are needed", file.bytes.size(), end);
  return {entry.name, Tensor(dtype, stored, file.bytes.data() + start, file.owner), entry.shape,
          std::string(type.is_decoded ? type.name : "")};
}

void read_version(HeaderReader& header) {
  if (header.rest().size() < gguf_magic.size() || header.bytes(gguf_magic.size()) != gguf_magic)
    fail("this is no GGUF file");
  const auto version = header.number<std::uint32_t>();
  if (version != 0 && version % (1 << 24) == 0) fail("a big-endian GGUF file is not supported");
  if (version != 2 && version != 3) fail("GGUF version {} is not supported; 2 and 3 are", version);
}

int64_t alignment_of(const Json& metadata) {
  const std::string key = "general.alignment";
  if (!metadata.contains(key)) return default_alignment;
  const int64_t alignment = Settings(Json{{key, metadata[key]}}).size(key);
  if (!std::has_single_bit(static_cast<std::uint64_t>(alignment)))
    fail("the alignment {} is no power of two", alignment);
  return alignment;
}

}  // namespace

GgufFile read_gguf(const HeldBytes& file) {
  HeaderReader header(file.bytes);
  read_version(header);
  const int64_t tensor_count = header.at_most(max_tensors, "the number of tensors");
  GgufFile result;
  for (int64_t left = header.value_count(); left > 0; --left) {
    const std::string key = header.string();
    in_context("key " + quote(key), [&] {
      if (result.metadata.contains(key)) fail("it is given twice");
      result.metadata[key] = header.value(header.number<ValueType>());
    });
  }
  std::vector<TensorEntry> entries;
  while (std::ssize(entries) < tensor_count) entries.push_back(header.tensor());
  const int64_t data_start =
      round_up(header.rest().data() - file.bytes.data(), alignment_of(result.metadata));
  for (const TensorEntry& entry : entries) {
    result.weights.push_back(in_context("tensor " + quote(entry.name),
                                        [&] { return weight_at(entry, file, data_start); }));
  }
  return result;
}

}  // namespace tenon::language
