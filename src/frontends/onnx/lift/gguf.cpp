#include "frontends/gguf_types.h"
#include "frontends/onnx/lifters.h"
#include "support/error.h"
#include "support/text.h"

namespace tenon::onnx {
namespace {

Term gguf_blocks(Call& node) {
  const std::string name(node.text("type"));
  const GgufType* type = find_gguf_type(name);
  if (type == nullptr || !type->is_decoded)
    fail("blocks of the type {} are not supported", quote(name));
  const Term bytes = node.input();
  require_rank(bytes, 2);
  node.require(equals(floor_mod(bytes.size(1), type->block_bytes), 0),
               "the rows of {} are not whole blocks of {} bytes", bytes.type(),
               Size(type->block_bytes));
  const Size blocks = floor_div(bytes.size(1), type->block_bytes);
  const Term values = call(
      "GgufBlocks", {reshape(bytes, {bytes.size(0), blocks, type->block_bytes})}, {{"type", name}});
  return reshape(values, {bytes.size(0), blocks * type->block_elements});
}

}  // namespace

void add_gguf_lifters(Lifters& lifters) { lifters.add("ai.tenon.GgufBlocks", gguf_blocks); }

}  // namespace tenon::onnx
