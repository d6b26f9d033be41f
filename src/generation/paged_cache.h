// Gives sequences their pages, and lets them share those of a common prefix.
//
// A sequence is admitted only with a promise of all the pages that it can need, so none is ever
// evicted. Only a full page is shared, and nothing writes to one.
#pragma once

#include "generation/page_pool.h"
#include "generation/prefix_tree.h"

namespace tenon {

/// One sequence's part of the cache.
struct Lease {
  struct Line {
    /// By column. The window has passed those before `first`.
    std::vector<std::int64_t> pages;
    std::int64_t first = 0;
    /// The most that it may hold at once.
    std::int64_t quota = 0;
  };

  /// For each group.
  std::vector<Line> lines;
  /// The positions whose keys and values are in the pages.
  std::int64_t length = 0;
  std::int64_t prompt_length = 0;
  bool shares = false;
  /// If it shares, its full pages.
  PrefixTree::Node* prefix = nullptr;
};

class PagedCache {
 public:
  PagedCache(const std::vector<LayerGroup>& groups, const std::vector<std::int64_t>& pages,
             const EngineOptions& options);

  /// For a sequence that may grow to `positions`. If it `shares`, it starts with what the cache has
  /// of the prompt, short of the last token. Nothing if the pages cannot be promised yet.
  std::optional<Lease> admit(std::span<const Token> prompt, std::int64_t positions, bool shares);
  /// Takes pages for up to `rows` more positions. Returns for how many, which is one at least.
  std::int64_t extend(Lease& lease, std::int64_t rows);
  /// After a step, when the pages hold all of `tokens`.
  void advance(Lease& lease, std::span<const Token> tokens);
  void release(Lease& lease);

  void count_pages(EngineStatistics& statistics) const;

 private:
  struct Group {
    std::int64_t window;
    PagePool pool;
    /// Without a window, the pages that sequences have yet to take. With one, their whole quotas,
    /// since a shared page that one of them passes does not become free.
    std::int64_t promised = 0;
    /// What the last sequence to end held.
    std::int64_t last_held = 0;

    /// The first column that a query at the start of `column` sees.
    std::int64_t first_seen(std::int64_t column) const;
  };

  std::vector<PrefixTree::Node*> usable_prefix(std::span<const Token> tokens);
  void share_page(Lease& lease, std::int64_t column, std::span<const Token> tokens);
  void give_back(Lease& lease);
  void evict(std::size_t group);
  void trim(std::size_t group);

  std::vector<Group> groups_;
  PrefixTree tree_;
  std::int64_t step_rows_;
  std::int64_t kept_pages_;
};

}  // namespace tenon
