#include "frontends/language/safetensors.h"

#include <nlohmann/json.hpp>

#include <algorithm>
#include <array>
#include <cstring>

#include "frontends/language/settings.h"
#include "support/error.h"
#include "support/tensor_data.h"
#include "support/text.h"

namespace tenon::language {
namespace {

DType dtype_named(const std::string& name) {
  using enum DType;
  static constexpr auto types = std::to_array<std::pair<std::string_view, DType>>({{"F32", F32},
                                                                                   {"F16", F16},
                                                                                   {"BF16", BF16},
                                                                                   {"F64", F64},
                                                                                   {"I64", I64},
                                                                                   {"I32", I32},
                                                                                   {"I16", I16},
                                                                                   {"I8", I8},
                                                                                   {"U8", U8},
                                                                                   {"BOOL", Bool}});
  const auto* type = std::ranges::find(types, name, &std::pair<std::string_view, DType>::first);
  if (type == types.end()) fail("the element type {} is not supported", quote(name));
  return type->second;
}

Ints whole_numbers(const Json& entry, const char* key) {
  const auto is_whole = [](const Json& item) {
    return item.is_number_unsigned() && item.get<int64_t>() >= 0;
  };
  const auto list = entry.find(key);
  if (list == entry.end() || !list->is_array() || list->size() > max_rank ||
      !std::all_of(list->begin(), list->end(), is_whole)) {
    fail("it needs a short list of whole numbers as its {}", key);
  }
  return list->get<Ints>();
}

Tensor tensor_at(const Json& entry, const HeldBytes& data) {
  if (!entry.contains("dtype") || !entry["dtype"].is_string()) fail("it has no element type");
  const DType dtype = dtype_named(entry["dtype"].get<std::string>());
  const Ints shape = whole_numbers(entry, "shape");
  const Ints offsets = whole_numbers(entry, "data_offsets");
  const int64_t bytes = byte_count(dtype, shape);
  if (offsets.size() != 2 || offsets[1] - offsets[0] != bytes)
    fail("{} needs {} bytes, which its offsets do not give", type_text(dtype, shape), bytes);
  if (offsets[1] > std::ssize(data.bytes)) {
    fail("the file is truncated: it has {} bytes of data, and {} are needed", data.bytes.size(),
         offsets[1]);
  }
  return {dtype, shape, data.bytes.data() + offsets[0], data.owner};
}

}  // namespace

std::vector<Weight> read_safetensors(const HeldBytes& file) {
  std::uint64_t length = 0;
  if (file.bytes.size() < sizeof length) fail("this is too short for a safetensors file");
  std::memcpy(&length, file.bytes.data(), sizeof length);
  const auto rest = file.bytes.subspan(sizeof length);
  if (length > rest.size())
    fail("this is no safetensors file, or a truncated one: its header claims {} bytes", length);
  const Json header = in_context("its header", [&] { return parse_object(rest.first(length)); });
  const HeldBytes data{rest.subspan(length), file.owner};
  std::vector<Weight> weights;
  for (const auto& entry : header.items()) {
    if (entry.key() == "__metadata__") continue;
    const Tensor tensor =
        in_context("tensor " + quote(entry.key()), [&] { return tensor_at(entry.value(), data); });
    weights.push_back({entry.key(), tensor, tensor.shape(), ""});
  }
  return weights;
}

}  // namespace tenon::language
