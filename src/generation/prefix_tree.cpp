#include "generation/prefix_tree.h"

#include <algorithm>

namespace tenon {
namespace {

PrefixTree::Key key_of(const PrefixTree::Node* parent, std::span<const Token> tokens) {
  PrefixTree::Key key{reinterpret_cast<std::uintptr_t>(parent), {}};
  std::ranges::copy(tokens.first(page_tokens), key.second.begin());
  return key;
}

}  // namespace

PrefixTree::Node* PrefixTree::find(Node* parent, std::span<const Token> tokens) {
  const auto found = nodes_.find(key_of(parent, tokens));
  return found == nodes_.end() ? nullptr : &found->second;
}

PrefixTree::Node* PrefixTree::enter(Node* parent, std::span<const Token> tokens) {
  const auto [entry, is_new] = nodes_.try_emplace(key_of(parent, tokens));
  auto& [key, node] = *entry;
  if (is_new) {
    node = {parent, std::vector(owners_.size(), no_page), 0, &key};
    if (parent != nullptr) ++parent->references;
  }
  ++node.references;
  return &node;
}

void PrefixTree::leave(Node* node) {
  while (node != nullptr && --node->references == 0) {
    const auto entry = nodes_.find(*node->key);
    node = node->parent;
    nodes_.erase(entry);
  }
}

void PrefixTree::record(Node& node, std::size_t group, std::int64_t page) {
  owners_[group][page] = &node;
  node.pages[group] = page;
  ++node.references;
}

void PrefixTree::forget(std::size_t group, std::int64_t page) {
  Node* node = owners_[group].extract(page).mapped();
  node->pages[group] = no_page;
  leave(node);
}

}  // namespace tenon
