#include "frontends/onnx/lift/input_types.h"

#include <algorithm>

#include "frontends/onnx/compounds.h"
#include "support/error.h"

namespace tenon::onnx {
namespace {

struct Input {
  const char* name;
  /// One bit for each allowed `TensorProto.DataType`.
  std::uint64_t allowed;
  /// The first input that must have this one's type, which may be itself.
  std::size_t same_as;
};

struct Signature {
  Text op;
  std::vector<Input> inputs;
  bool last_repeats = false;
};

DTypeSet types_in(std::uint64_t bits) {
  DTypeSet types{};
  for (int number = 0; number < 64; ++number) {
    const std::optional<DType> dtype = dtype_numbered(number);
    if (dtype && ((bits >> number) & 1) != 0) types = types | DTypeSet{*dtype};
  }
  return types;
}

const Signature* signature_of(const NodeProto& node) {
  static const std::vector<Signature> sorted{
#include "frontends/onnx/lift/input_types.inc"
  };
  const auto found = std::ranges::lower_bound(sorted, node.op_type, {}, &Signature::op);
  const bool is_listed = node.domain.empty() && found != sorted.end() && found->op == node.op_type;
  return is_listed ? &*found : nullptr;
}

}  // namespace

std::optional<InputType> input_type(Text op, std::size_t i) {
  const Signature* signature = signature_of({.op_type = op});
  if (signature == nullptr || (i >= signature->inputs.size() && !signature->last_repeats))
    return std::nullopt;
  const Input& input = signature->inputs[std::min(i, signature->inputs.size() - 1)];
  return InputType{types_in(input.allowed), input.same_as};
}

void check_input_types(const NodeProto& node, const std::vector<Value*>& inputs) {
  const Signature* signature = signature_of(node);
  if (signature == nullptr) return;
  const std::size_t known = signature->inputs.size();
  for (std::size_t i = 0; i < inputs.size() && (i < known || signature->last_repeats); ++i) {
    const Value* value = inputs[i];
    if (value == nullptr || is_compound(value)) continue;
    const Input& input = signature->inputs[std::min(i, known - 1)];
    const Value* leader = inputs[input.same_as];
    const auto refuse = [&](std::string_view allowed) {
      fail("input {} of {} has type {}; allowed: {}", input.name, signature->op,
           name_of(value->dtype()), allowed);
    };
    if (leader != nullptr && !is_compound(leader) && leader->dtype() != value->dtype()) {
      refuse(fmt::format("{}, the type of {}", name_of(leader->dtype()),
                         signature->inputs[input.same_as].name));
    }
    const DType dtype = value->dtype() == DType::StringId ? DType::String : value->dtype();
    if (((input.allowed >> static_cast<int>(dtype)) & 1) == 0) {
      refuse(types_in(input.allowed).str());
    }
  }
}

}  // namespace tenon::onnx
