#include "tenon/support/size.h"

#include <gtest/gtest.h>
#include <rapidcheck/gtest.h>

#include "tenon/support/shape.h"

namespace tenon {
namespace {

Size n() { return Size::symbol("n"); }
Size m() { return Size::symbol("m"); }

TEST(Size, EqualPolynomialsCompareEqual) {
  EXPECT_EQ((n() + 1) * (n() - 1), n() * n() - 1);
  EXPECT_EQ(n() * m() + m(), m() * (1 + n()));
  EXPECT_NE(n(), m());
}

TEST(Size, DivisionCancelsWhatItCan) {
  EXPECT_EQ(floor_div(n() * m() * 384, n() * m() * 32), 12);
  EXPECT_EQ(floor_div((n() + m()) * 64, n() + m()), 64);
  EXPECT_EQ(floor_div(floor_div(n() + 1, 2) + 1, 2), floor_div(n() + 3, 4));
  EXPECT_EQ(floor_div(Size::axis(0, m()) * n() + Size::axis(1, n()), n()), Size::axis(0, m()));
}

TEST(Size, RangesDecideMinAndMax) {
  EXPECT_EQ(min(n(), INT64_MAX), n());
  EXPECT_EQ(max(n() + m(), n()), n() + m());
  EXPECT_EQ(min(min(n(), 512), n()), min(n(), 512));
  EXPECT_EQ(broadcast(broadcast(n(), m()), n()), broadcast(m(), n()));
}

TEST(Size, OverflowIsAnError) { EXPECT_THROW(Size(INT64_MAX) * 2, Error); }

/// A random expression, and its value worked out directly.
std::pair<Size, int64_t> random_size(int depth, int64_t n_value, int64_t m_value) {
  const int choice = *rc::gen::resize(100, rc::gen::inRange(0, depth == 0 ? 3 : 10));
  if (choice == 0) return {n(), n_value};
  if (choice == 1) return {m(), m_value};
  const int64_t constant = *rc::gen::resize(100, rc::gen::inRange(-4, 9));
  if (choice == 2) return {constant, constant};
  const auto [a, x] = random_size(depth - 1, n_value, m_value);
  const auto [b, y] = random_size(depth - 1, n_value, m_value);
  switch (choice) {
    case 3: return {a + b, x + y};
    case 4: return {a - b, x - y};
    case 5: return {a * b, x * y};
    case 6: return {min(a, b), std::min(x, y)};
    case 7: return {max(a, b), std::max(x, y)};
    case 8: return {if_zero(a, b, constant), x == 0 ? y : constant};
    default: return y == 0 ? std::pair(a, x) : std::pair(floor_div(a, b), floor_div(x, y));
  }
}

RC_GTEST_PROP(Size, SimplifyingKeepsTheValueInsideTheRange, ()) {
  for (int trial = 0; trial < 100; ++trial) {
    const int64_t n_value = *rc::gen::inRange(0, 20);
    const int64_t m_value = *rc::gen::inRange(0, 20);
    const auto [size, value] = random_size(3, n_value, m_value);
    RC_LOG() << size.str() << '\n';
    const Size bound = substitute(size, [&](const Atom& atom) {
      return std::optional<Size>(atom.name == "n" ? n_value : m_value);
    });
    RC_ASSERT(bound.constant() == value);
    RC_ASSERT(size.range().contains(value));
    RC_ASSERT(!known_at_most(size, n()) || value <= n_value);
  }
}

TEST(Layout, ASplitAxisHasStridesAndAMergedTransposeHasNone) {
  const Shape whole{n(), 12};
  const Shape split{n(), 3, 4};
  const Index index = index_over(split);
  const Size address = Layout::dense(whole).address(reshape_index(index, split, whole));
  EXPECT_EQ(Layout::from_address(address, index), Layout::dense(split));

  const Layout transposed{0, {12, 1, 3}};
  const Index flat = index_over(whole);
  EXPECT_FALSE(Layout::from_address(transposed.address(reshape_index(flat, whole, split)), flat));
}

}  // namespace
}  // namespace tenon
