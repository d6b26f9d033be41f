#include "compiler/interface.h"
#include "compiler/variants.h"
#include "fuzz.h"
#include "ir/verifier.h"
#include "ops/builtin.h"

void tenon::fuzz::read(std::span<const std::byte> bytes) {
  static const Registry ops = builtin_ops();
  onnx::ModelFile file = onnx::ModelFile::from_bytes(bytes);
  const onnx::Case served{.is_expected = bytes.size() % 2 == 0};
  verify(import_with(file, ops, {}, interface_of(file.proto().graph, {}), served).graph);
}
