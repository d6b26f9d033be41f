// A cryptographic hash, for names that an untrusted model must not be able to choose. It is here
// because LLVM already has BLAKE3.
#pragma once

#include <cstddef>
#include <memory>
#include <span>
#include <string>

namespace tenon {

class Digest {
 public:
  Digest();
  ~Digest();

  /// Takes the length too, so that no two lists of parts give one digest.
  void add(std::span<const std::byte> part);
  void add(std::string_view text) { add(std::as_bytes(std::span(text))); }
  std::string hex() const;

 private:
  struct State;
  std::unique_ptr<State> state_;
};

}  // namespace tenon
