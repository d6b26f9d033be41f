#include "generation/paged_cache.h"

#include <algorithm>
#include <utility>

#include "generation/cache_sizes.h"
#include "tenon/support/arithmetic.h"

namespace tenon {

PagedCache::PagedCache(const std::vector<LayerGroup>& groups,
                       const std::vector<std::int64_t>& pages, const EngineOptions& options)
    : tree_(groups.size()),
      step_rows_(options.step_rows),
      kept_pages_(ceil_div(options.kept_tokens, page_tokens)) {
  for (std::size_t i = 0; i < groups.size(); ++i)
    groups_.push_back({groups[i].window, PagePool(pages[i])});
}

std::int64_t PagedCache::Group::first_seen(std::int64_t column) const {
  return window == 0 ? 0 : std::max<std::int64_t>(column - ceil_div(window - 1, page_tokens), 0);
}

/// The nodes of the longest prefix for which each group has every page that the next token sees.
std::vector<PrefixTree::Node*> PagedCache::usable_prefix(std::span<const Token> tokens) {
  std::vector<PrefixTree::Node*> path;
  std::vector<std::int64_t> last_gaps(groups_.size(), -1);
  std::int64_t usable = 0;
  PrefixTree::Node* node = nullptr;
  for (std::int64_t column = 0; column < std::ssize(tokens) / page_tokens; ++column) {
    node = tree_.find(node, tokens.subspan(column * page_tokens));
    if (node == nullptr) break;
    path.push_back(node);
    bool is_whole = true;
    for (std::size_t i = 0; i < groups_.size(); ++i) {
      if (node->pages[i] == no_page) last_gaps[i] = column;
      is_whole = is_whole && last_gaps[i] < groups_[i].first_seen(column + 1);
    }
    if (is_whole) usable = column + 1;
  }
  path.resize(usable);
  return path;
}

std::optional<Lease> PagedCache::admit(std::span<const Token> prompt, std::int64_t positions,
                                       bool shares) {
  const auto path = usable_prefix(prompt.first(shares ? prompt.size() - 1 : 0));
  const std::int64_t columns = std::ssize(path);
  Lease lease{{}, columns * page_tokens, std::ssize(prompt), shares};
  if (columns > 0)
    lease.prefix = tree_.enter(path.back()->parent, prompt.subspan(lease.length - page_tokens));

  const std::int64_t rows = std::min(step_rows_, std::ssize(prompt) - lease.length);
  bool fits = true;
  for (std::size_t i = 0; i < groups_.size(); ++i) {
    Group& group = groups_[i];
    Lease::Line& line = lease.lines.emplace_back();
    line.quota = std::min(pages_needed(group.window, positions, rows), group.pool.capacity());
    line.first = group.first_seen(columns);
    line.pages.assign(line.first, no_page);
    for (std::int64_t column = line.first; column < columns; ++column)
      group.pool.hold(line.pages.emplace_back(path[column]->pages[i]));

    group.promised += line.quota - (group.window == 0 ? columns : 0);
    const std::int64_t taken = group.window == 0 ? group.pool.used() : 0;
    fits = fits && taken + group.promised <= group.pool.capacity();
  }
  if (fits) return lease;
  give_back(lease);
  return std::nullopt;
}

std::int64_t PagedCache::extend(Lease& lease, std::int64_t rows) {
  for (const Lease::Line& line : lease.lines)
    rows = std::min(rows, (line.first + line.quota) * page_tokens - lease.length);
  for (std::size_t i = 0; i < groups_.size(); ++i) {
    Group& group = groups_[i];
    std::vector<std::int64_t>& pages = lease.lines[i].pages;
    while (std::ssize(pages) * page_tokens < lease.length + rows) {
      if (!group.pool.has_free()) evict(i);
      pages.push_back(group.pool.take());
      if (group.window == 0) --group.promised;
    }
  }
  return rows;
}

/// If another sequence has computed the same page, this one takes that, and frees its own.
void PagedCache::share_page(Lease& lease, std::int64_t column, std::span<const Token> tokens) {
  PrefixTree::Node* node = tree_.enter(lease.prefix, tokens.subspan(column * page_tokens));
  tree_.leave(std::exchange(lease.prefix, node));
  for (std::size_t i = 0; i < groups_.size(); ++i) {
    std::int64_t& page = lease.lines[i].pages[column];
    if (node->pages[i] == no_page) {
      tree_.record(*node, i, page);
    } else {
      groups_[i].pool.hold(node->pages[i]);
      groups_[i].pool.release(std::exchange(page, node->pages[i]), false);
    }
  }
}

void PagedCache::advance(Lease& lease, std::span<const Token> tokens) {
  const std::int64_t full = std::ssize(tokens) / page_tokens;
  for (std::int64_t column = lease.length / page_tokens; lease.shares && column < full; ++column)
    share_page(lease, column, tokens);
  lease.length = std::ssize(tokens);

  for (std::size_t i = 0; i < groups_.size(); ++i) {
    Group& group = groups_[i];
    // It holds what the start of its last page sees, since a later request resumes from there.
    for (Lease::Line& line = lease.lines[i]; line.first < group.first_seen(full); ++line.first) {
      const std::int64_t page = std::exchange(line.pages[line.first], no_page);
      // Prompts often part ways in the middle. Answers seldom do, so a long one keeps nothing.
      const bool is_of_answer = line.first * page_tokens >= lease.prompt_length;
      if (lease.shares && is_of_answer && group.pool.holders(page) == 1) tree_.forget(i, page);
      group.pool.release(page, tree_.is_recorded(i, page));
    }
    trim(i);
  }
}

void PagedCache::give_back(Lease& lease) {
  for (std::size_t i = 0; i < groups_.size(); ++i) {
    Group& group = groups_[i];
    const auto& [pages, first, quota] = lease.lines[i];
    group.promised -= quota - (group.window == 0 ? std::ssize(pages) : 0);
    // From the end, which is then evicted first: a page is of no use without those before it.
    for (std::int64_t column = std::ssize(pages) - 1; column >= first; --column)
      group.pool.release(pages[column], tree_.is_recorded(i, pages[column]));
  }
  tree_.leave(lease.prefix);
}

void PagedCache::release(Lease& lease) {
  give_back(lease);
  for (std::size_t i = 0; lease.shares && i < groups_.size(); ++i) {
    groups_[i].last_held = lease.length / page_tokens - lease.lines[i].first;
    trim(i);
  }
  lease = {};
}

void PagedCache::evict(std::size_t group) { tree_.forget(group, groups_[group].pool.evict()); }

void PagedCache::trim(std::size_t group) {
  while (groups_[group].pool.kept() > std::max(kept_pages_, groups_[group].last_held)) evict(group);
}

void PagedCache::count_pages(EngineStatistics& statistics) const {
  for (const Group& group : groups_) {
    statistics.pages += group.pool.capacity();
    statistics.used_pages += group.pool.used();
    statistics.kept_pages += group.pool.kept();
  }
}

}  // namespace tenon
