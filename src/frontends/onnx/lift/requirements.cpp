// Require, in Tenon's own domain: a condition that the model's author puts on a run.
#include "frontends/onnx/lifters.h"
#include "frontends/onnx/scope.h"

namespace tenon::onnx {
namespace {

/// Require(X, violation, numbers...) passes X on, and fails the run unless the integer `violation`
/// is 0. Each `{}` in `message` shows one of the numbers. Arithmetic on the inputs' sizes leaves no
/// step, and is checked before anything is written.
Term require(Call& node) {
  Message message;
  Text text = node.text("message", "a requirement of the model is not met");
  for (const Term& number : node.inputs(2)) {
    const std::size_t slot = std::min(text.find("{}"), text.size());
    message.append(text.substr(0, slot));
    message.append(node.size(number));
    text.remove_prefix(std::min(slot + 2, text.size()));
  }
  message.append(text);

  const Condition condition{node.size(node.input(1))};
  // The message stands alone, so this builder has no node to put in front of it.
  Builder(node.builder().graph(), node.scope().region().yield()).require({condition, message});
  return node.any_input();
}

}  // namespace

void add_requirement_lifters(Lifters& lifters) { lifters.add("ai.tenon.Require", require); }

}  // namespace tenon::onnx
