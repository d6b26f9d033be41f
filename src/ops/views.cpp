// Operators whose result is their input seen through an index map.
#include <algorithm>

#include "ops/builtin.h"
#include "support/error.h"

namespace tenon {
namespace {

void infer_reshape(Inference& in) {
  const Shape& shape = in.attributes.sizes("shape");
  in.require(equals(in.type().count(), product(shape)), "cannot reshape {} to {}", in.type(),
             shape);
  in.result(in.dtype(), shape);
}

void infer_transpose(Inference& in) {
  const Ints permutation = in.attributes.integers("perm");
  if (!std::ranges::is_permutation(permutation, iota(0, in.type().rank()))) {
    fail("{} does not permute the axes of {}", list_text(shape_of(permutation)), in.type().str());
  }
  in.result(in.dtype(), permuted(in.shape(), permutation));
}

void infer_slice(Inference& in) {
  const Shape& starts = in.attributes.sizes("starts");
  const Shape& steps = in.attributes.sizes("steps");
  const Shape& shape = in.attributes.sizes("shape");
  const std::size_t rank = in.shape().size();
  if (starts.size() != rank || steps.size() != rank || shape.size() != rank) {
    fail("needs a start, a step and a size for each axis of {}", in.type().str());
  }
  for (std::size_t axis = 0; axis < rank; ++axis) {
    const bool forward = steps[axis] == 1 && known_at_most(0, starts[axis]);
    if (forward && known_at_most(starts[axis] + shape[axis], in.shape()[axis])) continue;
    const Condition empty = equals(shape[axis], 0);
    for (const Size& end : {starts[axis], starts[axis] + (shape[axis] - 1) * steps[axis]}) {
      for (const Condition& inside : {at_most(0, end), at_most(end + 1, in.shape()[axis])}) {
        in.require(either(empty, inside), "index {} is out of range for axis {} of {}", end,
                   Size(static_cast<int64_t>(axis)), in.type());
      }
    }
  }
  in.result(in.dtype(), shape);
}

Index slice_source(const Node& node, const Index& index) {
  Index source = node.attributes.sizes("starts");
  for (std::size_t axis = 0; axis < source.size(); ++axis) {
    source[axis] += index[axis] * node.attributes.sizes("steps")[axis];
  }
  return source;
}

void infer_expand(Inference& in) {
  const Shape& shape = in.attributes.sizes("shape");
  const int64_t skipped = std::ssize(shape) - in.type().rank();
  if (skipped < 0) fail("cannot expand {} to {}", in.type().str(), list_text(shape));
  for (int64_t axis = 0; axis < in.type().rank(); ++axis) {
    const Size& size = in.shape()[axis];
    in.require(either(equals(size, 1), equals(size, shape[skipped + axis])),
               "cannot expand {} to {}", in.type(), shape);
  }
  in.result(in.dtype(), shape);
}

void infer_windows(Inference& in) {
  if (in.type().rank() < 1) fail("a scalar has no windows");
  const Size& count = in.attributes.size("count");
  const Size& length = in.attributes.size("length");
  const int64_t step = in.attributes.integer("step");
  if (step < 0) fail("the step must not be negative");
  in.require(either(equals(count, 0), at_most((count - 1) * step + length, in.shape().back())),
             "{} windows of {} do not fit {}", count, length, in.type());
  in.result(in.dtype(), concatenated(part(in.shape(), 0, -1), {count, length}));
}

}  // namespace

void define_views(Registry& ops) {
  using Kind = AttributeKind;
  ops.op("Reshape")
      .input("X", any_type)
      .attribute("shape", Kind::Ints)
      .infer(infer_reshape)
      .role(Role::Reshape)
      .view(
          [](const Node& node, const Index& index) {
            return reshape_index(index, node.output()->shape(), node.input()->shape());
          },
          [](const Node& node, const Index& index) {
            return reshape_index(index, node.input()->shape(), node.output()->shape());
          });

  ops.op("Transpose")
      .input("X", any_type)
      .attribute("perm", Kind::Ints)
      .infer(infer_transpose)
      .view(
          [](const Node& node, const Index& index) {
            return permuted(index, inverse(node.attributes.integers("perm")));
          },
          [](const Node& node, const Index& index) {
            return permuted(index, node.attributes.integers("perm"));
          });

  ops.op("Slice")
      .input("X", any_type)
      .attribute("starts", Kind::Ints)
      .attribute("steps", Kind::Ints)
      .attribute("shape", Kind::Ints)
      .infer(infer_slice)
      .role(Role::Slice)
      .axes(AxisRule().in_any_order({"starts", "steps", "shape"}))
      .view(slice_source);

  // The last axis becomes two: `count` runs of `length` elements, which may overlap.
  ops.op("Windows")
      .input("X", any_type)
      .attribute("count", Kind::Int)
      .attribute("length", Kind::Int)
      .attribute("step", Kind::Int)
      .infer(infer_windows)
      .repeating()
      .view([](const Node& node, const Index& index) {
        const Size position = index.end()[-2] * node.attributes.size("step") + index.back();
        return concatenated(part(index, 0, -2), {position});
      });

  ops.op("Expand")
      .input("X", any_type)
      .attribute("shape", Kind::Ints)
      .infer(infer_expand)
      .repeating()
      .view([](const Node& node, const Index& index) {
        return broadcast_index(index, node.output()->shape(), node.input()->shape());
      });
}

}  // namespace tenon
