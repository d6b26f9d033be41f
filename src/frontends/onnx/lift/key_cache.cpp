#include "frontends/onnx/lift/key_cache.h"

#include <algorithm>

#include "frontends/onnx/scope.h"
#include "frontends/onnx/terms.h"
#include "ir/editing.h"
#include "ir/stored.h"
#include "ops/heads.h"
#include "ops/quantisation.h"
#include "support/error.h"

namespace tenon::onnx {
namespace {

using enum DType;

constexpr int nibble_zero = 8;

Term row_numbers(Builder& builder, const Size& count) { return along(iota(builder, count), 2, 4); }

/// The nodes of `graph` and its subgraphs that read `name`.
std::vector<const NodeProto*> readers_of(const GraphProto& graph, Text name) {
  std::vector<const NodeProto*> readers;
  for (const NodeProto& node : graph.nodes) {
    if (std::ranges::count(node.inputs, name) != 0) readers.push_back(&node);
    for (const AttributeProto& attribute : node.attributes) {
      if (attribute.graph) readers = concatenated(readers, readers_of(*attribute.graph, name));
    }
  }
  return readers;
}

}  // namespace

bool is_written_input(Call& node, std::size_t i) {
  // Inside a function or an inlined model, the name may be that of another value.
  const Value* value = node.input(i).value();
  return value->producer() == nullptr && value->name == node.node().inputs[i] &&
         node.scope().import().options.required_inputs.contains(value->name);
}

bool is_state(Call& node, std::size_t i) {
  return is_written_input(node, i) &&
         node.scope().import().options.states.contains(std::string(node.node().inputs[i]));
}

bool is_read_only(Call& node, const Term& past) {
  const Value* source = viewed_source(past.value());
  if (source->producer() != nullptr) return is_stored(source);
  return source->region() == &node.builder().graph().body() &&
         !node.scope().import().options.required_inputs.contains(source->name);
}

Term past_like(Call& node, std::size_t i, const Size& rows, const Term& fresh) {
  const Term past = input_of_rank(node, i, 4);
  if (past.dtype() != fresh.dtype())
    fail("the past {} should hold {}", past.type().str(), name_of(fresh.dtype()));
  // With no other reader, nothing has seen the size that is replaced.
  const GraphProto& graph = node.scope().import().file.proto().graph;
  if (!past.size(3).is_constant() && fresh.size(3).is_constant() && is_written_input(node, i) &&
      past.value()->region() == &node.builder().graph().body() &&
      readers_of(graph, node.node().inputs[i]) == std::vector{&node.node()}) {
    past.value()->type.shape[3] = fresh.size(3);
  }
  return with_shape(node, "the past", past, {fresh.size(0), fresh.size(1), rows, fresh.size(3)});
}

Term rows_from(const Term& cache, const Term& first, const Term& filled, const Size& count) {
  const Term row = row_numbers(cache.builder(), count) + first;
  const Term inside = min(row, row.scalar(cache.size(2) - 1));
  const Shape shape{cache.size(0), cache.size(1), count, cache.size(3)};
  return masked(less(row, filled), gather_elements(cache, expand(inside, shape), 2));
}

Term with_rows_after(const Term& cache, const Term& kept, const Term& fresh, const Term& added) {
  return overwritten(first_rows(cache, kept), kept, first_rows(fresh, added));
}

Term overwritten(const Term& cache, const Term& start, const Term& rows) {
  const Term places = row_numbers(cache.builder(), rows.size(2)) + start;
  return scatter(cache, expand(places, rows.shape()), rows, 2);
}

Term evicted_rows(const Term& seen, const Size& capacity, int64_t window) {
  const Term stride = seen.scalar(max(capacity - window, 0) + 1);
  const Term excess = max(seen - seen.scalar(capacity), seen.scalar(0));
  return (excess + stride - 1) / stride * stride;
}

CacheFormat::CacheFormat(Call& node, const Term& fresh, Text mode, std::size_t scale)
    : dtype_(fresh.dtype()) {
  const Text kind = node.choice(mode, {"NONE", "PER_TENSOR", "PER_CHANNEL"});
  const int64_t bits = node.integer("kv_cache_bit_width", 0);
  if (kind == "NONE") return;
  if (bits != 4 && bits != 8) fail("kv_cache_bit_width must be 4 or 8, not {}", bits);
  has_nibbles_ = bits == 4;
  scale_ = reshape(cast(node.input(scale), F32),
                   kind == "PER_TENSOR" ? Shape() : Shape{fresh.size(1), 1, fresh.size(3)});
}

Term CacheFormat::encode(const Term& rows) const {
  if (!scale_) return rows;
  const Term codes = Quantisation{*scale_}.quantise(cast(rows, F32), I8);
  if (!has_nibbles_) return codes;
  const Term nibbles = cast(
      clamp(codes, codes.scalar(-nibble_zero), codes.scalar(nibble_zero - 1)) + nibble_zero, U8);
  const Size pairs = ceil_div(rows.size(3), 2);
  return slice(nibbles, 3, 0, pairs, 2) + slice(nibbles, 3, 1, pairs, 2) * 16;
}

Term CacheFormat::decode(const Term& stored) const {
  if (!scale_) return stored;
  const Term codes = has_nibbles_ ? unpack_fields(stored, 3, 4) - nibble_zero : stored;
  return cast(Quantisation{*scale_}.dequantise(codes), dtype_);
}

}  // namespace tenon::onnx
