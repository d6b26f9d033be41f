// A model's tensors, where they lie in its mapped files.
#pragma once

#include <map>
#include <optional>
#include <set>
#include <span>
#include <string>

#include "tenon/support/shape.h"
#include "tenon/tensor.h"

namespace tenon::language {

/// Bytes, with what keeps them alive.
struct HeldBytes {
  std::span<const std::byte> bytes;
  std::shared_ptr<const void> owner;
};

struct Weight {
  std::string name;
  /// For GGUF's blocks, the last axis has the bytes of a row.
  Tensor data;
  /// Of the numbers that it stands for.
  Ints shape;
  /// Such as "Q4_0", or empty for plain numbers.
  std::string block_type;

  /// A range of the first axis.
  Weight rows(int64_t start, int64_t count) const;
  /// One entry of the first axis, without that axis.
  Weight item(int64_t position) const;
  bool is_stored_like(const Weight& other) const;
};

/// The rows of all parts, which are stored alike. It copies them unless they follow each other.
Weight joined(const std::vector<Weight>& parts);

/// One that nothing has taken is refused afterwards.
class Weights {
 public:
  /// Those of one file. No two may overlap, so a small file cannot describe a large model.
  void add(std::vector<Weight> weights);

  bool has(const std::string& name) const { return all_.contains(name); }
  /// Null if there is none.
  const Weight* find(const std::string& name) const;
  /// Refuses one that is missing, has another shape, or holds neither floats nor blocks.
  Weight take(const std::string& name, const Ints& shape);
  /// `unused` are the patterns of those that may be left, as for `Settings::ignore`.
  void refuse_leftovers(std::initializer_list<std::string_view> unused = {}) const;

 private:
  std::map<std::string, Weight> all_;
  std::set<std::string> taken_;
};

/// A layer whose weight is [outputs, inputs].
struct Linear {
  Weight weight;
  std::optional<Weight> bias;

  /// Takes `name`.weight, and perhaps `name`.bias.
  static Linear take(Weights& weights, const std::string& name, int64_t outputs, int64_t inputs,
                     bool has_bias);
  /// A range of the outputs.
  Linear rows(int64_t start, int64_t count) const;
};

}  // namespace tenon::language
