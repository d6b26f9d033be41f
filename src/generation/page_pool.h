// The numbers of one group's pages. A page is free, or held by sequences, or kept for reuse.
#pragma once

#include <cstdint>
#include <list>
#include <queue>
#include <vector>

namespace tenon {

class PagePool {
 public:
  explicit PagePool(std::int64_t capacity) : capacity_(capacity) {}

  std::int64_t capacity() const { return capacity_; }
  std::int64_t kept() const { return std::ssize(kept_); }
  std::int64_t used() const { return std::ssize(pages_) - std::ssize(free_) - kept(); }
  bool has_free() const { return used() + kept() < capacity_; }
  std::int64_t holders(std::int64_t page) const { return pages_[page].holders; }

  /// The lowest free page, so that no more of the pool becomes resident than was ever in use.
  std::int64_t take();
  /// Adds a holder to a page that is held or kept.
  void hold(std::int64_t page);
  /// After its last holder, the page is kept if `keep`, and else free.
  void release(std::int64_t page, bool keep);
  /// Frees the page that has been kept for longest, and returns it.
  std::int64_t evict();

 private:
  struct Page {
    std::int64_t holders = 0;
    std::list<std::int64_t>::iterator place_in_kept;
  };

  std::int64_t capacity_;
  /// Those that have ever been taken.
  std::vector<Page> pages_;
  std::priority_queue<std::int64_t, std::vector<std::int64_t>, std::greater<>> free_;
  std::list<std::int64_t> kept_;
};

}  // namespace tenon
