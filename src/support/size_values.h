// The values of sizes for one choice of their symbols, to give a person figures in place of
// formulas.
#pragma once

#include <array>
#include <map>
#include <unordered_map>

#include "tenon/support/size.h"

namespace tenon {

/// What a symbol is taken to be: the first of these that is not too small for the model.
inline constexpr std::array<int64_t, 8> typical_sizes{128, 256, 512, 1024, 2048, 4096, 8192, 16384};

class SizeValues {
 public:
  /// A symbol that is not `set` has the value in its range that is nearest to `usual`.
  explicit SizeValues(int64_t usual) : usual_(usual) {}

  /// Must come before the first size that has the symbol is evaluated.
  void set(const std::string& symbol, int64_t value) { symbols_[symbol] = value; }
  /// Saturates where a run would overflow.
  int64_t operator()(const Size& size) const;
  /// The symbols that have been given the usual value so far.
  const std::map<std::string, int64_t>& guessed() const { return guessed_; }

 private:
  int64_t value_of(const std::shared_ptr<const Atom>& atom) const;

  int64_t usual_;
  std::map<std::string, int64_t> symbols_;
  mutable std::map<std::string, int64_t> guessed_;
  // Atoms are shared, and a walk that forgot them would take exponential time.
  mutable std::unordered_map<std::shared_ptr<const Atom>, int64_t> known_;
};

}  // namespace tenon
