// A sequence whose length, or the positions at which it is read, only a run knows. Appending writes
// only the new item, and reading one is a view.
#pragma once

#include "frontends/onnx/compounds.h"

namespace tenon::onnx {

class PackedSequence {
 public:
  /// Packs `sequence`, unless it already is.
  explicit PackedSequence(const Term& sequence);
  /// Cuts `axis` of `x` into parts of `lengths`, which must add up to it. They are all `each`,
  /// unless that is `any_size`.
  static Term split(Call& node, const Term& x, int64_t axis, const Term& lengths, const Size& each,
                    bool keeps_axis);

  Size length() const { return table_.size(0); }
  /// If the items' rank is not known, takes it to be `rank`. Reading them checks that.
  void expect_rank(std::optional<int64_t> rank);

  // Positions must be in range.
  Term at(Scope& scope, const Size& position) const;
  Term with(const Term& item, const Size& position) const;
  Term without(const Size& position) const;
  /// Concatenates the items along `axis`, or stacks them there.
  Term joined(Call& node, int64_t axis, bool stacks);

 private:
  PackedSequence(Kind kind, const Terms& parts)
      : kind_(std::move(kind)), elements_(parts[0]), table_(parts[1]) {}

  int64_t rank() const;
  Term at_any_rank(Scope& scope, const Size& position) const;
  /// Where an item starts, and its shape.
  std::pair<Size, Shape> locate(Scope& scope, const Size& position) const;

  Kind kind_;
  Term elements_;
  Term table_;
};

}  // namespace tenon::onnx
