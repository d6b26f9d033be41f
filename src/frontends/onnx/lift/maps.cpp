// The operators of ai.onnx.ml that read a map.
#include "frontends/onnx/compounds.h"
#include "frontends/onnx/lift/casts.h"
#include "frontends/onnx/lifters.h"
#include "support/error.h"

namespace tenon::onnx {
namespace {

struct Entries {
  Term keys;
  Term values;
};

Entries map_input(Call& node) {
  const std::optional<Terms> parts = held_by("Map", node.any_input());
  if (!parts) fail("input 0 is not a map");
  return {parts->at(1), parts->at(0)};
}

/// One row, with the value of each wanted key.
Term row_of(const Term& wanted, const Entries& map, const Term& otherwise) {
  const Term found =
      look_up(unsqueeze(wanted, {1}), unsqueeze(map.keys, {1}), map.values, otherwise);
  return reshape(found, {1, wanted.size(0)});
}

Term dict_vectorizer(Call& node) {
  const Entries map = map_input(node);
  const Term vocabulary = map.keys.dtype() == DType::StringId
                              ? list_of(node, node.texts("string_vocabulary"))
                              : list_of(node, node.integers("int64_vocabulary"));
  node.ignore({"string_vocabulary", "int64_vocabulary"});
  return row_of(vocabulary, map, map.values.scalar(0));
}

Term cast_map(Call& node) {
  Entries map = map_input(node);
  if (map.keys.dtype() != DType::I64)
    fail("the keys must be i64, not {}", name_of(map.keys.dtype()));
  const Text to = node.choice("cast_to", {"TO_FLOAT", "TO_STRING", "TO_INT64"});
  const DType dtype = to == "TO_FLOAT"   ? DType::F32
                      : to == "TO_INT64" ? DType::I64
                                         : DType::StringId;
  map.values = convert(map.values, dtype);
  if (node.choice("map_form", {"DENSE", "SPARSE"}) == "DENSE") {
    node.ignore({"max_map"});
    return unsqueeze(gather(map.values, call("RowOrder", unsqueeze(map.keys, {1}))), {0});
  }
  node.require(equals(count_true(node, below_zero(map.keys)), 0), "the map has a negative key");
  const Term padding = dtype == DType::StringId
                           ? reshape(list_of(node, std::vector<Text>{"0.f"}), {})
                           : map.values.scalar(0);
  return row_of(positions(node, positive(node, "max_map", 1)), map, padding);
}

}  // namespace

void add_map_lifters(Lifters& lifters) {
  lifters.add("ai.onnx.ml.CastMap", cast_map);
  lifters.add("ai.onnx.ml.DictVectorizer", dict_vectorizer);
}

}  // namespace tenon::onnx
