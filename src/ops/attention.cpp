// Scaled dot-product attention: softmax(scale * Q K + mask) V, where K is already transposed.
// Leading axes broadcast, which is how grouped heads share their keys and values.
#include "ops/attention.h"

#include <algorithm>
#include <limits>

#include "ops/builtin.h"
#include "support/error.h"

namespace tenon {
namespace {

Size attention_flops(const Node& node) {
  const Shape keys = part(node.input(1)->shape(), -2);
  const Shape& result = node.output()->shape();
  const Size& seen = is_ragged(node) ? node.attributes.size("longest") : keys[1];
  return 2 * product(part(result, 0, -1)) * seen * (keys[0] + result.back());
}

/// The rows come from the queries and the masks, and the columns from the values.
std::optional<Passage> through_attention(const Node& node, int64_t axis) {
  const int64_t rows = node.output()->rank() - 2;
  if (axis < rows) return Passage::aligned(node, axis);
  if (axis > rows) return Passage::aligned(node, axis, {2});
  if (is_ragged(node)) return std::nullopt;
  Passage passage =
      Passage::aligned(node, axis, concatenated({0}, iota(first_mask, std::ssize(node.inputs()))));
  passage.offset_attribute = "causal_offset";
  return passage;
}

void check_texts(Inference& in) {
  const std::size_t count = in.node.inputs().size();
  if (count < first_mask + 2 || in.type(count - 1) != in.type(count - 2) ||
      in.type(count - 1).rank() != 1 || in.dtype(count - 1) != DType::I64) {
    fail("the last two operands must list the start and the length of each text");
  }
}

void check_lengths(Inference& in) {
  const Type& lengths = in.node.inputs().back()->type;
  const Shape matrices = concatenated(part(in.shape(1), 0, -2), {1, 1});
  const auto fits = [](const Size& size, const Size& keys) { return size == 1 || size == keys; };
  if (in.node.inputs().size() <= first_mask || lengths.dtype != DType::I64 ||
      !std::ranges::equal(lengths.shape, matrices, fits)) {
    fail("the last operand must have a length for each matrix of {}", in.type(1).str());
  }
}

/// The float masks and the result are of `dtype`.
void infer_attention(Inference& in, DType dtype) {
  if (is_ragged(in.node)) check_texts(in);
  if (has_lengths(in.node)) check_lengths(in);
  const std::size_t end_of_masks = first_mask + masks_of(in.node).size();
  Shape batch;
  for (std::size_t i = 0; i < end_of_masks; ++i) {
    if (in.type(i).rank() < 2) fail("operands need a rank of at least 2");
    batch = in.broadcast(batch, part(in.shape(i), 0, -2), in.type(), in.type(i));
  }
  const auto matrix = [&](std::size_t i) { return part(in.shape(i), -2); };
  in.require(equals(matrix(0)[1], matrix(1)[0]), "cannot multiply {} by {}", in.type(0),
             in.type(1));
  in.require(equals(matrix(1)[1], matrix(2)[0]), "keys {} and values {} differ in length",
             in.type(1), in.type(2));
  const Shape scores{matrix(0)[0],
                     is_ragged(in.node) ? in.attributes.size("longest") : matrix(1)[1]};
  for (std::size_t i = first_mask; i < end_of_masks; ++i) {
    if (in.dtype(i) != DType::Bool && in.dtype(i) != dtype)
      fail("the mask {} does not suit {}", in.type(i).str(), in.type().str());
    if (is_ragged(in.node) && matrix(i) != scores)
      fail("the mask {} is not whole", in.type(i).str());
    for (const int axis : {0, 1}) {
      in.require(either(equals(matrix(i)[axis], 1), equals(matrix(i)[axis], scores[axis])),
                 "cannot broadcast the mask {} to {}", in.type(i), scores);
    }
  }
  in.result(dtype, concatenated(batch, {scores[0], matrix(2)[1]}));
}

/// One that takes integers after the masks.
Definition define_form(Registry& ops, const std::string& name) {
  Op form = ops.at("Attention");
  form.name = name;
  form.role = Role::None;
  form.inputs.back().allowed = floats | boolean | DTypeSet{DType::I64};
  return Definition(ops.add(std::move(form)));
}

void define_mixed_form(Registry& ops, const std::string& name) {
  Op mixed = ops.at(name);
  mixed.name = "Mixed" + name;
  for (InputSpec& operand : std::span(mixed.inputs).first(first_mask)) {
    operand.allowed = half_floats | DTypeSet{DType::F32};
    operand.same_as.reset();
  }
  Definition(ops.add(std::move(mixed)))
      .attribute("products", AttributeKind::DType)
      .infer([](Inference& in) { infer_attention(in, DType::F32); });
}

}  // namespace

std::span<Value* const> masks_of(const Node& attention) {
  const std::span<Value* const> rest = std::span(attention.inputs()).subspan(first_mask);
  return rest.first(rest.size() - (is_ragged(attention) ? 2 : has_lengths(attention) ? 1 : 0));
}

Term ragged_attention(const Terms& operands, Attributes attributes, const Term& starts,
                      const Term& lengths, const Size& longest) {
  attributes.set("longest", longest);
  return call("RaggedAttention", concatenated(operands, {starts, lengths}), std::move(attributes));
}

void define_attention(Registry& ops) {
  ops.op("Attention")
      .input("Q", floats)
      .input("K", "Q")
      .input("V", "Q", Strides::UnitInner)
      // In order: a float mask is added, and a bool one replaces the score with `fill` where it is
      // false.
      .input("masks", floats | boolean)
      .variadic(0)
      .attribute("fill", -std::numeric_limits<double>::infinity())
      .attribute("scale", 1.0)
      // Unless it is 0, a scaled score x becomes softcap * tanh(x / softcap) before the masks.
      .attribute("softcap", 0.0)
      // With `causal`, query i sees only the keys up to i + `causal_offset`.
      .attribute("causal", Size(0))
      .attribute("causal_offset", Size(0))
      // A row whose masks hide every key weighs each with 0, and not with NaN.
      .attribute("zero_masked_rows", Size(0))
      // So does a row whose softmax is NaN for any reason.
      .attribute("zero_nan_rows", Size(0))
      .infer([](Inference& in) { infer_attention(in, in.dtype()); })
      .role(Role::Attention)
      .axes(through_attention)
      .family("attention", attention_flops);
  // No text is longer than this.
  define_form(ops, "RaggedAttention").attribute("longest", AttributeKind::Int);
  define_form(ops, "CachedAttention");
  for (const char* name : {"Attention", "RaggedAttention", "CachedAttention"})
    define_mixed_form(ops, name);
}

}  // namespace tenon
