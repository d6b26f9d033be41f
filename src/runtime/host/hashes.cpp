// MurmurHash3 in its 32-bit form, with which scikit-learn hashes features, and a table that uses
// it.
#include <bit>
#include <cmath>
#include <cstring>

#include "runtime/host/distinct_strings.h"

namespace tenon::host {
namespace {

using Word = std::uint32_t;

Word scrambled(Word word) { return std::rotl(word * 0xcc9e2d51, 15) * 0x1b873593; }

/// Each bit of the result depends on all that are given.
Word mixed(Word hash) {
  hash = (hash ^ hash >> 16) * 0x85ebca6b;
  hash = (hash ^ hash >> 13) * 0xc2b2ae35;
  return hash ^ hash >> 16;
}

Word murmur(std::string_view bytes, Word seed) {
  Word hash = seed;
  std::size_t done = 0;
  for (Word word = 0; done + sizeof word <= bytes.size(); done += sizeof word) {
    std::memcpy(&word, &bytes[done], sizeof word);
    hash = std::rotl(hash ^ scrambled(word), 13) * 5 + 0xe6546b64;
  }
  Word tail = 0;
  for (std::size_t i = bytes.size(); i > done; --i)
    tail = tail << 8 | static_cast<std::uint8_t>(bytes[i - 1]);
  return mixed(hash ^ scrambled(tail) ^ static_cast<Word>(bytes.size()));
}

template <std::size_t Bytes>
void hash_numbers(const HostCall& call, Word seed) {
  const auto* number = static_cast<const char*>(call.inputs[0].data);
  for (Word& hash : elements<Word>(call.result)) {
    hash = murmur({number, Bytes}, seed);
    number += Bytes;
  }
}

}  // namespace

void murmur_hash(const HostCall& call) {
  const auto seed = static_cast<Word>(integer(call, "seed"));
  const DType dtype = call.inputs[0].dtype;
  if (dtype == DType::StringId)
    return map_distinct<Word>(call, [&](std::string_view text) { return murmur(text, seed); });
  return bytes_of(dtype) == 4 ? hash_numbers<4>(call, seed) : hash_numbers<8>(call, seed);
}

void number_distinct(const HostCall& call) {
  const auto values = elements<const float>(call.inputs[0]);
  const auto numbers = elements<int64_t>(call.result);
  // Each slot has the position at which a value first came. At most half are taken.
  std::vector<int64_t> slots(std::bit_ceil(2 * values.size()), -1);
  const std::size_t mask = slots.size() - 1;
  int64_t count = 0;
  const auto first_like = [&](int64_t i) {
    std::size_t at = mixed(std::bit_cast<Word>(values[i] + 0.0F)) & mask;
    while (slots[at] >= 0 && values[slots[at]] != values[i]) at = (at + 1) & mask;
    return slots[at] >= 0 ? slots[at] : slots[at] = i;
  };
  for (int64_t i = 0; i < std::ssize(values); ++i) {
    const int64_t first = std::isnan(values[i]) ? i : first_like(i);
    numbers[i] = first == i ? count++ : numbers[first];
  }
}

}  // namespace tenon::host
