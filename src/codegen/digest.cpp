#include "codegen/digest.h"

#include <fmt/core.h>
#include <llvm-c/blake3.h>

#include <array>

#include "support/text.h"

namespace tenon {

struct Digest::State : llvm_blake3_hasher {};

Digest::Digest() : state_(std::make_unique<State>()) { llvm_blake3_hasher_init(state_.get()); }
Digest::~Digest() = default;

void Digest::add(std::span<const std::byte> part) {
  const std::uint64_t length = part.size();
  llvm_blake3_hasher_update(state_.get(), &length, sizeof length);
  llvm_blake3_hasher_update(state_.get(), part.data(), part.size());
}

std::string Digest::hex() const {
  std::array<std::uint8_t, LLVM_BLAKE3_OUT_LEN> bytes{};
  llvm_blake3_hasher_finalize(state_.get(), bytes.data(), bytes.size());
  return join(bytes, "", [](std::uint8_t byte) { return fmt::format("{:02x}", byte); });
}

}  // namespace tenon
