// All that a step's kernel depends on, and no name. A network repeats a few kinds of step many
// times, and comparing their keys costs far less than emitting each to find that its code is known.
#pragma once

#include <optional>
#include <tuple>

#include "tenon/ir/graph.h"

namespace tenon {

class StepKey {
 public:
  /// None if the operator's definition may build the numbers of a constant table into the code.
  static std::optional<StepKey> of(const Node& node, std::span<const Layout> layouts);

  bool operator==(const StepKey&) const = default;
  struct Hash {
    std::size_t operator()(const StepKey& key) const { return key.hash_; }
  };

 private:
  struct Member {
    const Op* op;
    Attributes attributes;
    std::vector<std::size_t> inputs;  ///< as positions in `types_`
    std::size_t output_count;

    bool operator==(const Member&) const = default;
  };
  using Numbers = std::map<const Value*, std::size_t>;

  void add_size(const Size& size);
  std::size_t number_of(const Value* value, Numbers& numbers);
  void add(const Node& node, Numbers& numbers);

  std::size_t hash_ = 0;
  std::vector<Member> members_;
  std::vector<Type> types_;  // of each value, in the order of first mention
  std::vector<Shape> strides_;
  /// Sizes compare symbols by name, but two graphs may know different things of one name.
  std::vector<std::tuple<int64_t, int64_t, double>> ranges_;
};

}  // namespace tenon
