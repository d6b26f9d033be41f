// One ONNX node, as its lifter sees it. An input or attribute that the lifter never asks for is
// refused afterwards, so nothing that a model says is silently ignored.
#pragma once

#include <unordered_set>

#include "frontends/onnx/proto.h"
#include "ops/formulas.h"

namespace tenon::onnx {

class Scope;

/// A question for `Call::decide` that has no answer yet.
struct Undecided : std::exception {
  Undecided(Condition condition, std::vector<Origin> origins)
      : condition(std::move(condition)), origins(std::move(origins)) {}
  Condition condition;
  std::vector<Origin> origins;
};

/// What forks have settled for one node, in the order in which its lifter asks.
struct Replay {
  std::vector<bool> answers;
  std::size_t asked = 0;
};

class Call {
 public:
  /// `inputs` has a null for each that is left out. `used` names the values that anything reads.
  Call(Scope& scope, const NodeProto& node, Origin origin, std::vector<Value*> inputs,
       const std::unordered_set<Text>& used, Replay& replay);

  Builder& builder() { return builder_; }
  Scope& scope() const { return scope_; }
  const NodeProto& node() const { return *node_; }
  /// The version of the node's domain.
  int64_t opset() const;

  /// A tensor. An optional is opened, and a sequence is refused.
  Term input(std::size_t i = 0);
  std::optional<Term> optional_input(std::size_t i);
  /// All of them, from `first` on.
  Terms inputs(std::size_t first = 0);
  /// A value of any kind, as it is.
  Term any_input(std::size_t i = 0);
  std::optional<Term> optional_any_input(std::size_t i);
  const std::vector<Value*>& operands() const { return inputs_; }
  /// From here on, the lifter sees this node and these inputs. The node must outlive the call.
  void restate(const NodeProto& node, std::vector<Value*> inputs);
  std::size_t input_count() const { return inputs_.size(); }
  std::size_t output_count() const { return node_->outputs.size(); }
  /// Whether anything reads output `i`.
  bool wants(std::size_t i) const;
  /// Stands in the results for an output that nothing reads.
  Term unwanted() { return {builder_, nullptr}; }

  /// The elements of an integer tensor, which must lie in `range`. Those that only a run can know
  /// become new symbols. Their number decides a rank, and so is made a constant.
  std::vector<Size> sizes(const Term& tensor, Range range = {});
  /// The same for a tensor of one element.
  Size size(const Term& tensor, Range range = {});
  /// The tensor, if it can be computed now.
  std::optional<Tensor> known(const Term& tensor);
  /// An integer list that was an attribute in old opsets and is input `i` in new ones.
  std::vector<Size> sizes_from(std::size_t i, Text attribute, Range range = {});
  /// Whether the lifter may take `condition` for granted. If so, a run that breaks it is served by
  /// another variant of the graph.
  bool assume(const Condition& condition);
  /// The value that `size` has in the example, if the inputs' sizes alone give it. Runs with
  /// another get another variant. Sizes that the example leaves open are `likely`, at first.
  std::optional<int64_t> in_this_variant(const Size& size, int64_t likely);
  /// Whether `condition` holds, for one that decides a rank. If only a run can tell, this throws
  /// `Undecided`, and the node is imported again for each answer. See forks.h.
  bool decide(const Condition& condition);
  /// Whether the next such question has been asked before.
  bool has_answer() const { return replay_.asked < replay_.answers.size(); }
  Replay& replay() const { return replay_; }
  /// Which of `candidates` `size` is. The last is taken for any other value, which the caller must
  /// refuse.
  int64_t decide_among(const Size& size, const Ints& candidates);
  /// The length of a list, in this variant or this fork.
  int64_t fixed_length(const Size& length);
  /// Decides the rank of each input that has several.
  void fix_ranks();
  template <class... Args>
  void require(const Condition& condition, std::string_view format, const Args&... args) {
    if (!condition.is_certain()) builder_.require({condition, Message(format, args...)});
  }

  // An attribute without a fallback is required.
  bool has(Text name) const;
  int64_t integer(Text name, std::optional<int64_t> fallback = {});
  bool flag(Text name, bool fallback = false) { return integer(name, fallback ? 1 : 0) != 0; }
  Ints integers(Text name, std::optional<Ints> fallback = {});
  double number(Text name, std::optional<double> fallback = {});
  std::vector<double> numbers(Text name, std::optional<std::vector<double>> fallback = {});
  Text text(Text name, std::optional<Text> fallback = {});
  std::vector<Text> texts(Text name, std::optional<std::vector<Text>> fallback = {});
  /// One of `allowed`, the first of which is the default, and stands for an empty one.
  Text choice(Text name, std::initializer_list<Text> allowed);
  DType dtype(Text name, std::optional<DType> fallback = {});
  Tensor tensor(Text name);
  const GraphProto& graph(Text name);
  /// Null if there is none.
  const ValueInfoProto* type(Text name);
  /// For attributes that cannot change the result.
  void ignore(std::initializer_list<Text> names);

  Term constant(Tensor tensor) { return {builder_, builder_.constant(std::move(tensor))}; }
  Term scalar(DType dtype, double value) { return {builder_, builder_.scalar(dtype, value)}; }
  /// A one-dimensional int64 tensor.
  Term list(const std::vector<Size>& elements);

  void refuse_leftovers() const;

 private:
  const AttributeProto* find(Text name) const;
  const AttributeProto* take(Text name, int64_t type, bool has_fallback);

  Scope& scope_;
  const NodeProto* node_;
  const std::unordered_set<Text>& used_;
  Replay& replay_;
  Builder builder_;
  std::vector<Value*> inputs_;
  std::vector<bool> inputs_taken_;
  std::set<Text> attributes_taken_;
};

/// `Call::sizes` for a value in any region under construction.
std::vector<Size> read_sizes(Scope& scope, const Term& tensor, Range range = {});

}  // namespace tenon::onnx
