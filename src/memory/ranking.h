// A total order of the numbers below a count, in which an item can be moved, and two compared, in
// about constant time.
#pragma once

#include <cstdint>
#include <vector>

namespace tenon {

class Ranking {
 public:
  /// In ascending order.
  explicit Ranking(int count);

  /// Grows along the order. Any move may change it.
  std::int64_t rank(int item) const { return items_[item + 1].rank; }
  void move_after(int item, int anchor) { move(item + 1, anchor + 1); }
  void move_before(int item, int anchor) { move(item + 1, items_[anchor + 1].previous); }

 private:
  struct Item {
    std::int64_t rank;
    int previous;
    int next;
  };

  void move(int item, int anchor);

  std::vector<Item> items_;  // a list, with an extra item at each end
};

}  // namespace tenon
