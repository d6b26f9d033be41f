// Which pages hold the keys and values of which tokens. A node stands for a prefix of whole pages,
// and is found by its parent and by the tokens of its last page themselves.
#pragma once

#include <array>

#include "generation/decoder.h"

namespace tenon {

inline constexpr std::int64_t no_page = -1;

class PrefixTree {
 public:
  struct Node;
  using Key = std::pair<std::uintptr_t, std::array<Token, page_tokens>>;

  /// The empty prefix is null.
  struct Node {
    Node* parent = nullptr;
    /// The page of its last tokens in each group, or `no_page`.
    std::vector<std::int64_t> pages;
    /// From its children, its pages, and whoever has called `enter`.
    std::int64_t references = 0;
    const Key* key = nullptr;
  };

  explicit PrefixTree(std::size_t groups) : owners_(groups) {}

  /// `parent` followed by a page of tokens, or null if that is not known.
  Node* find(Node* parent, std::span<const Token> tokens);
  /// The same, but it is added if need be, and stays until `leave`.
  Node* enter(Node* parent, std::span<const Token> tokens);
  void leave(Node* node);

  void record(Node& node, std::size_t group, std::int64_t page);
  bool is_recorded(std::size_t group, std::int64_t page) const {
    return owners_[group].contains(page);
  }
  void forget(std::size_t group, std::int64_t page);

 private:
  std::map<Key, Node> nodes_;
  std::vector<std::map<std::int64_t, Node*>> owners_;
};

}  // namespace tenon
