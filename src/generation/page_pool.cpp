#include "generation/page_pool.h"

#include "support/error.h"

namespace tenon {

std::int64_t PagePool::take() {
  ensure(has_free(), "a pool has no free page");
  if (free_.empty()) {
    free_.push(std::ssize(pages_));
    pages_.emplace_back();
  }
  const std::int64_t page = free_.top();
  free_.pop();
  pages_[page].holders = 1;
  return page;
}

void PagePool::hold(std::int64_t page) {
  if (pages_[page].holders++ == 0) kept_.erase(pages_[page].place_in_kept);
}

void PagePool::release(std::int64_t page, bool keep) {
  if (--pages_[page].holders > 0) return;
  if (keep) {
    pages_[page].place_in_kept = kept_.insert(kept_.end(), page);
  } else {
    free_.push(page);
  }
}

std::int64_t PagePool::evict() {
  ensure(!kept_.empty(), "a pool was promised beyond its pages");
  const std::int64_t page = kept_.front();
  kept_.pop_front();
  free_.push(page);
  return page;
}

}  // namespace tenon
