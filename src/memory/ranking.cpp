#include "memory/ranking.h"

namespace tenon {

Ranking::Ranking(int count) {
  const std::int64_t gap = INT64_MAX / (count + 2);
  items_.reserve(count + 2);
  for (int i = 0; i < count + 2; ++i) items_.push_back({i * gap, i - 1, i + 1});
}

// After Dietz and Sleator: widen a window around the new item until its ranks are sparse, then
// spread them evenly.
void Ranking::move(int item, int anchor) {
  if (item == anchor) return;
  Item& moved = items_[item];
  items_[moved.previous].next = moved.next;
  items_[moved.next].previous = moved.previous;
  moved.previous = anchor;
  moved.next = items_[anchor].next;
  items_[moved.previous].next = items_[moved.next].previous = item;

  int low = moved.previous;
  int high = moved.next;
  const int last = static_cast<int>(items_.size()) - 1;
  std::int64_t gaps = 2;
  while (items_[high].rank - items_[low].rank < gaps * gaps) {
    gaps += (low != 0 ? 1 : 0) + (high != last ? 1 : 0);
    if (low != 0) low = items_[low].previous;
    if (high != last) high = items_[high].next;
  }
  const std::int64_t gap = (items_[high].rank - items_[low].rank) / gaps;
  for (int i = items_[low].next; i != high; i = items_[i].next) {
    items_[i].rank = items_[items_[i].previous].rank + gap;
  }
}

}  // namespace tenon
