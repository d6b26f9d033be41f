// Cast, CastLike and BitCast.
#include "frontends/onnx/lift/casts.h"

#include "frontends/onnx/lifters.h"
#include "support/error.h"

namespace tenon::onnx {
namespace {

using enum DType;

/// The type in which numbers of `dtype` meet text.
DType widest(DType dtype) {
  if (dtype == U64) return U64;
  return (integers | narrow_integers).contains(dtype) ? I64 : F64;
}

Term cast_node(Call& node, DType to) {
  const bool saturate = node.flag("saturate", true);
  return convert(node.input(), to, saturate, node.choice("round_mode", {"up", "down", "nearest"}));
}

}  // namespace

Term convert(const Term& x, DType to, bool saturate, Text round_mode) {
  if (x.dtype() == to) return x;
  if (to == StringId)
    return call("FormatNumbers", convert(x, widest(x.dtype()), saturate, round_mode));
  if (x.dtype() == StringId) {
    return convert(call("ParseNumbers", {x}, {{"to", widest(to)}}), to, saturate, round_mode);
  }
  const Term wide = narrow_types.contains(x.dtype()) ? call("Decode", x) : x;
  if (!narrow_types.contains(to)) return cast(wide, to);
  return call(
      "Encode", {wide},
      {{"to", to}, {"saturate", Size(saturate ? 1 : 0)}, {"round_mode", std::string(round_mode)}});
}

Term reinterpret(const Term& x, DType to) {
  if (x.dtype() == to) return x;
  if (x.dtype() == Bool) return reinterpret(cast(x, U8), to);
  if (to == Bool) return cast(reinterpret(x, U8), to);
  return call("BitCast", {x}, {{"to", to}});
}

void add_cast_lifters(Lifters& lifters) {
  lifters.add("Cast", [](Call& node) { return cast_node(node, node.dtype("to")); });
  lifters.add("CastLike", [](Call& node) { return cast_node(node, node.input(1).dtype()); });
  lifters.add("BitCast", [](Call& node) {
    const Term x = node.input();
    const DType to = node.dtype("to");
    if (bits_of(to) != bits_of(x.dtype())) {
      fail("{} and {} differ in width", name_of(x.dtype()), name_of(to));
    }
    return reinterpret(x, to);
  });
}

}  // namespace tenon::onnx
