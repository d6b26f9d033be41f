// Checks a node's inputs against ONNX's definition of its operator. Most operators are lifted into
// others, whose own checks would name the wrong operator or let an integer into a float formula.
#include "onnx/compounds.h"
#include "onnx/lifters.h"
#include "onnx/scope.h"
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
  std::string op;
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

void check_inputs(const Call& node, const Signature& signature) {
  const std::vector<Text>& names = node.node().inputs;
  const std::size_t known = signature.inputs.size();
  for (std::size_t i = 0; i < names.size() && (i < known || signature.last_repeats); ++i) {
    const Value* value = node.scope().lookup(names[i]);
    if (value == nullptr || is_compound(value)) continue;
    const Input& input = signature.inputs[std::min(i, known - 1)];
    const Value* model = node.scope().lookup(names[input.same_as]);
    const auto refuse = [&](std::string_view allowed) {
      fail("input {} of {} has type {}; allowed: {}", input.name, signature.op,
           name_of(value->dtype()), allowed);
    };
    if (model != nullptr && !is_compound(model) && model->dtype() != value->dtype()) {
      refuse(fmt::format("{}, the type of {}", name_of(model->dtype()),
                         signature.inputs[input.same_as].name));
    }
    const DType dtype = value->dtype() == DType::StringId ? DType::String : value->dtype();
    if (((input.allowed >> static_cast<int>(dtype)) & 1) == 0) {
      refuse(types_in(input.allowed).str());
    }
  }
}

}  // namespace

void add_input_type_checks(Lifters& lifters) {
  const std::vector<Signature> signatures{
#include "onnx/lift/input_types.inc"
  };
  for (const Signature& signature : signatures) {
    const auto found = lifters.table().find(signature.op);
    if (found == lifters.table().end()) continue;
    lifters.add(signature.op, [signature, lift = found->second](Call& node) {
      // Another operator's lifter may borrow this one, for types that only it allows.
      if (node.builder().origins().at(0).op_type == signature.op) check_inputs(node, signature);
      return lift(node);
    });
  }
}

}  // namespace tenon::onnx
