// Epilogue fusion. From each tuned kernel, follow the users that work element by element, and take
// the longest run of them from which only one value escapes. The back end's policy then adds
// what its kernel computes besides: a second product, and the sources of its operands.
#include <algorithm>

#include "ir/editing.h"
#include "passes/fusion.h"
#include "passes/passes.h"
#include "tenon/ir/builder.h"

namespace tenon {
namespace {

/// The epilogue is emitted for each vector of a tile's row, so its length multiplies.
constexpr std::size_t max_members = 32;

bool narrows(const Node& node) {
  return node.inputs().size() == 1 &&
         bytes_of(node.output()->dtype()) < bytes_of(node.input()->dtype());
}

class Epilogue {
 public:
  Epilogue(Node& anchor, const FusionContext& context, const FusionPolicy& policy)
      : context_(context), policy_(policy), anchors_{&anchor} {
    take(anchor);
  }

  std::vector<Node*> grow() {
    std::size_t best = 1;
    while (!users_.empty() && members_.size() < max_members) {
      Node& next = *users_.begin()->second;
      if (!can_take(next)) break;
      users_.erase(users_.begin());
      take(next);
      if (next.op().form != Form::View && only_last_escapes()) best = members_.size();
    }
    members_.resize(best);
    const int end = context_.position(*members_.back());
    take_side_operands(end);
    take_sources(end);
    std::ranges::sort(members_, {}, [&](const Node* node) { return context_.position(*node); });
    return members_;
  }

 private:
  bool contains(const Node* node) const { return std::ranges::count(members_, node) != 0; }

  /// Each element of the kernel's result must lead to exactly one element of the node's.
  bool can_take(const Node& node) const {
    if (node.parent() != members_[0]->parent() || context_.position(node) > deadline_) return false;
    if (!node.op().is_elementwise) return keeps_order(node);
    return std::ranges::all_of(node.inputs(), [&](const Value* input) {
      return !contains(input->producer()) || input->shape() == node.output()->shape();
    });
  }

  void take(Node& node) {
    members_.push_back(&node);
    deadline_ = std::min(deadline_, context_.deadline(node));
    for (const Use& use : node.output()->uses()) users_[context_.position(*use.user)] = use.user;
  }

  /// Elementwise work that only feeds the epilogue, such as dequantising a residual, joins it too.
  /// Work that narrows a value stays before the store of that value. A product joins if the policy
  /// pairs it with the first, so that neither half of a gated MLP is stored.
  void take_side_operands(int end) {
    for (std::size_t i = 1; i < members_.size() && members_.size() < max_members; ++i) {
      const Node& user = *members_[i];
      if (user.op().form == Form::Family) continue;
      for (const Value* input : user.inputs()) {
        Node* producer = input->producer();
        if (producer == nullptr || contains(producer) || escapes(input) || feeds_anchor(input) ||
            producer->parent() != user.parent() || input->shape() != user.output()->shape() ||
            context_.deadline(*producer) < end) {
          continue;
        }
        if (producer->op().is_elementwise && !narrows(*producer)) members_.push_back(producer);
        if (producer->op().form == Form::Family && anchors_.size() == 1 &&
            policy_.pairs(*anchors_[0], *producer)) {
          members_.push_back(anchors_.emplace_back(producer));
        }
      }
    }
  }

  void take_sources(int end) {
    const auto can_wait = [&](const Node* node) { return context_.deadline(*node) >= end; };
    for (const Node* anchor : anchors_) {
      for (const std::vector<Node*>& source : policy_.sources(*anchor)) {
        if (std::ranges::all_of(source, can_wait)) members_ = concatenated(members_, source);
      }
    }
  }

  bool escapes(const Value* value) const {
    return std::ranges::any_of(value->uses(), [&](const Use& use) { return !contains(use.user); });
  }

  /// Such a value is needed before the sums, and not only after them.
  bool feeds_anchor(const Value* value) const {
    return std::ranges::any_of(value->uses(),
                               [](const Use& use) { return use.user->op().form == Form::Family; });
  }

  bool only_last_escapes() const {
    return std::none_of(members_.begin(), members_.end() - 1,
                        [&](const Node* member) { return escapes(member->output()); });
  }

  const FusionContext& context_;
  const FusionPolicy& policy_;
  std::vector<Node*> anchors_;
  std::vector<Node*> members_;
  std::map<int, Node*> users_;  // by position
  int deadline_ = INT32_MAX;
};

}  // namespace

void fuse_epilogues(IrGraph& graph, const FusionPolicy& policy) {
  FusionContext context(graph);
  for (Node* node : all_nodes(graph.body())) {
    if (node->op().form != Form::Family || node->output_count() != 1 || is_fused(*node)) continue;
    const std::vector<Node*> members = Epilogue(*node, context, policy).grow();
    if (members.size() > 1) context.outline(members);
  }
  remove_dead_code(graph);
}

}  // namespace tenon
