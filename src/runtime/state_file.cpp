#include "runtime/state_file.h"

#include <algorithm>
#include <cstring>

#include "support/error.h"
#include "support/tensor_data.h"
#include "support/text.h"

namespace tenon {
namespace {

constexpr std::array<char, 8> magic{'T', 'E', 'N', 'O', 'N', 'S', '\r', '\n'};

struct Header {
  std::array<char, 8> magic;
  std::uint64_t index_bytes;
  std::uint64_t index_checksum;
};

/// Takes the next bytes from `rest`.
std::span<const std::byte> take(std::span<const std::byte>& rest, std::uint64_t count) {
  if (count > rest.size()) fail("the file of state is truncated");
  const std::span<const std::byte> taken = rest.first(count);
  rest = rest.subspan(count);
  return taken;
}

plan::SavedStateT read_index(std::span<const std::byte>& rest) {
  if (rest.size() < magic.size() || std::memcmp(rest.data(), magic.data(), magic.size()) != 0)
    fail("not a file of a session's state");
  Header header{};
  std::memcpy(&header, take(rest, sizeof header).data(), sizeof header);
  const std::span<const std::byte> bytes = take(rest, header.index_bytes);
  // Unlike a model, this is data, and may come from anywhere.
  flatbuffers::Verifier verifier(reinterpret_cast<const std::uint8_t*>(bytes.data()), bytes.size());
  if (hash_bytes(bytes) != header.index_checksum ||
      !verifier.VerifyBuffer<plan::SavedState>(nullptr))
    fail("the file of state is damaged: its index fails its checks");
  plan::SavedStateT index;
  flatbuffers::GetRoot<plan::SavedState>(bytes.data())->UnPackTo(&index);
  return index;
}

Tensor read_value(const plan::SavedValueT& entry, std::span<const std::byte>& rest) {
  const std::optional<DType> dtype = dtype_numbered(entry.dtype);
  if (!dtype || dtype == DType::String)
    fail("the file of state is damaged: it has an unknown type");
  const std::span<const std::byte> bytes = take(rest, byte_count(*dtype, entry.shape));
  Tensor value(*dtype, entry.shape);
  std::ranges::copy(bytes, value.data());
  if (hash_bytes(bytes_in(value)) != entry.checksum)
    fail("the file of state is damaged: the checksum of {} is wrong", quote(entry.name));
  return value;
}

}  // namespace

void write_state_file(const std::string& path, const StateValues& values) {
  plan::SavedStateT index;
  std::vector<std::span<const std::byte>> pieces(2);
  for (const auto& [name, value] : values) {
    plan::SavedValueT& entry = *index.values.emplace_back(std::make_unique<plan::SavedValueT>());
    entry.name = name;
    entry.dtype = static_cast<int>(value.dtype());
    entry.shape = value.shape();
    entry.checksum = hash_bytes(pieces.emplace_back(bytes_in(value)));
  }
  flatbuffers::FlatBufferBuilder builder;
  builder.Finish(plan::SavedState::Pack(builder, &index));
  pieces[1] = std::as_bytes(std::span(builder.GetBufferPointer(), builder.GetSize()));
  const Header header{magic, pieces[1].size(), hash_bytes(pieces[1])};
  pieces[0] = std::as_bytes(std::span(&header, 1));
  replace_file(path, pieces);
}

StateValues read_state_file(const std::string& path) {
  const Mapping file = Mapping::of_file(path);
  std::span<const std::byte> rest = file.bytes();
  const plan::SavedStateT index = read_index(rest);
  StateValues values;
  for (const auto& entry : index.values) values[entry->name] = read_value(*entry, rest);
  if (!rest.empty()) fail("the file of state is damaged: it goes on after its last value");
  file.require_unchanged();
  return values;
}

}  // namespace tenon
