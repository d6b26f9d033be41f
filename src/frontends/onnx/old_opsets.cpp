#include "frontends/onnx/old_opsets.h"

#include <algorithm>
#include <array>
#include <cmath>

#include "support/error.h"
#include "support/text.h"

namespace tenon::onnx {
namespace {

using enum AttributeProto::Type;

/// In the order of their numbers.
constexpr auto type_names =
    std::to_array<Text>({"UNDEFINED", "FLOAT", "UINT8", "INT8", "UINT16", "INT16", "INT32", "INT64",
                         "STRING", "BOOL", "FLOAT16", "DOUBLE", "UINT32", "UINT64"});

class Upgrade {
 public:
  Upgrade(Call& call, NodeProto& node) : call_(call), node_(node), inputs_(call.operands()) {}

  void run() && {
    const Text op = node_.op_type;
    const int64_t opset = call_.opset();
    call_.ignore({"consumed_inputs", "output_sequence", "broadcast", "is_test"});
    if (op != "Gemm" && call_.flag("broadcast") && call_.has("axis"))
      align_second(call_.integer("axis"));
    if (op == "PRelu") align_slopes();
    if (op == "BatchNormalization" && is_training()) set({"training_mode", {}, Int, {}, {1}});
    if (op == "Dropout" && is_training()) train_dropout();
    if (op == "Upsample" && call_.has("width_scale")) list_scales();
    if (op == "Cast" && opset < 6) number_type();
    if (op == "Selu" && opset < 6) keep_selu_defaults();
    if (op == "Tile" && opset < 6) list_repeats();
    if (op == "Reshape" && opset < 5)
      inputs_.push_back(call_.list(shape_of(call_.integers("shape"))));
    if (op == "Concat" && opset < 4) set({"axis", {}, Int, {}, {call_.integer("axis", 1)}});
    if (op == "Pad" && opset < 2) set({"pads", {}, IntList, {}, call_.integers("paddings")});
    if (op == "Split" && opset < 2 && call_.optional_input(1))
      inputs_[1] = cast(call_.input(1), DType::I64);
    if (op.ends_with("LpPool") && opset < 2) make_p_whole();
    call_.restate(node_, std::move(inputs_));
  }

 private:
  void set(AttributeProto attribute) {
    std::erase_if(node_.attributes, [&](const auto& old) { return old.name == attribute.name; });
    node_.attributes.push_back(std::move(attribute));
  }

  /// The standard's default is to train, but converters take a node that does not say for
  /// inference.
  bool is_training() { return !call_.flag("is_test", true); }

  /// The second operand's axes meet the first's from `axis` on, and not at the end.
  void align_second(int64_t axis) {
    const Term a = call_.input(0);
    const Term b = call_.input(1);
    if (b.type().count() == 1) return;
    const int64_t behind = a.rank() - normal_axis(axis, a.rank()) - b.rank();
    if (behind < 0)
      fail("cannot broadcast {} with {} from axis {}", a.type().str(), b.type().str(), axis);
    inputs_[1] = reshape(b, concatenated(b.shape(), Shape(behind, 1)));
  }

  /// A list has a slope for each channel.
  void align_slopes() {
    if (call_.input(0).rank() > 1 && call_.input(1).rank() == 1) align_second(1);
  }

  void train_dropout() {
    inputs_ = {call_.input(), call_.scalar(DType::F32, call_.number("ratio", 0.5)),
               call_.scalar(DType::Bool, 1)};
  }

  void list_scales() {
    set({"scales", {}, Floats, {1, 1, call_.number("height_scale"), call_.number("width_scale")}});
    if (call_.text("mode", "") == "bilinear") set({"mode", {}, String, {}, {}, {"linear"}});
  }

  void number_type() {
    const Text name = call_.text("to");
    const auto* const found = std::ranges::find(type_names, name);
    if (found == type_names.end()) fail("there is no element type {}", quote(name));
    set({"to", {}, Int, {}, {found - type_names.begin()}});
  }

  void keep_selu_defaults() {
    set({"alpha", {}, Float, {call_.number("alpha", 1.6732F)}});
    set({"gamma", {}, Float, {call_.number("gamma", 1.0507F)}});
  }

  void list_repeats() {
    const Term x = call_.input();
    const auto number = [&](std::size_t i) { return call_.size(cast(call_.input(i), DType::I64)); };
    const Size axis = number(2);
    if (!axis.is_constant()) fail("the axis must be a constant");
    Shape repeats(x.rank(), 1);
    repeats[normal_axis(axis.constant(), x.rank())] = number(1);
    inputs_ = {x, call_.list(repeats)};
  }

  void make_p_whole() {
    const double p = call_.number("p", 2);
    if (!(p >= 1 && p <= INT32_MAX) || p != std::floor(p))
      fail("attribute p is {}, which is not a whole number from 1", p);
    set({"p", {}, Int, {}, {static_cast<int64_t>(p)}});
  }

  Call& call_;
  NodeProto& node_;
  std::vector<Value*> inputs_;
};

}  // namespace

void upgrade(Call& call, NodeProto& copy) { Upgrade(call, copy).run(); }

}  // namespace tenon::onnx
