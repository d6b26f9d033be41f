// Caches of keys or values, which are [batch, heads, rows, head size].
#pragma once

#include "frontends/onnx/call.h"

namespace tenon::onnx {

/// A number for each batch entry, shaped to broadcast over a cache or over attention's scores.
inline Term per_entry(const Term& list) { return along(list, 0, 4); }

/// Each entry's rows from its `first` on, as many as `count`. Those beyond `filled` are zeros.
Term rows_from(const Term& cache, const Term& first, const Term& filled, const Size& count);

/// Each entry's first `kept` rows, then the first `added` of `fresh`, and then zeros.
Term with_rows_after(const Term& cache, const Term& kept, const Term& fresh, const Term& added);

/// `cache`, with `rows` in place of as many from `start` on.
Term overwritten(const Term& cache, const Term& start, const Term& rows);

/// How many of the first `seen` positions a sliding cache has dropped. A full one drops all but the
/// window's rows at once.
Term evicted_rows(const Term& seen, const Size& capacity, int64_t window);

/// Whether input `i` is one of the model's own that is state, or that the caller gives up.
bool is_written_input(Call& node, std::size_t i);
bool is_state(Call& node, std::size_t i);
/// Whether `past` is a constant or an input that stays the caller's, so that nothing can extend it.
bool is_read_only(Call& node, const Term& past);

/// Input `i`, which must have `rows` rows that are like those of `fresh`. If the model leaves their
/// size open and a session has to make the cache, this fixes that size in the model's signature.
Term past_like(Call& node, std::size_t i, const Size& rows, const Term& fresh);

/// How GroupQueryAttention stores numbers in a cache: as they are, as i8, or as 4-bit codes.
class CacheFormat {
 public:
  /// `fresh` holds the new rows, `mode` names an attribute, and `scale` is an input.
  CacheFormat(Call& node, const Term& fresh, Text mode, std::size_t scale);

  Term encode(const Term& rows) const;
  Term decode(const Term& stored) const;

 private:
  DType dtype_;
  std::optional<Term> scale_;
  bool has_nibbles_ = false;
};

}  // namespace tenon::onnx
