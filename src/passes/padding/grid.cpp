#include "passes/padding/grid.h"

namespace tenon {
namespace {

/// Among the elements in row-major order.
Size stride_of(const Factor& factor, const Shape& shape) {
  return factor.inner * product(part(shape, std::ssize(shape) + factor.axis + 1));
}

std::optional<Factor> factor_with(const Size& stride, const Size& extent, const Shape& shape) {
  for (int64_t axis = -1; axis >= -std::ssize(shape); --axis) {
    const std::optional<Size> inner = exact_quotient(stride, stride_of({axis, 1}, shape));
    if (inner && exact_quotient(shape.end()[axis], *inner * extent)) return Factor{axis, *inner};
  }
  return std::nullopt;
}

bool has_texts_inside(const GridPlace& place) {
  if (!place.text) return false;
  if (place.text->axis != place.position.axis) return place.text->axis > place.position.axis;
  return exact_quotient(place.position.inner, place.text->inner).has_value();
}

/// From the five axes of a split shape to the order of the cells.
Ints cell_order(const GridPlace& place) {
  return has_texts_inside(place) ? Ints{0, 3, 1, 2, 4} : Ints{0, 2, 1, 3, 4};
}

}  // namespace

std::optional<Size> exact_quotient(const Size& a, const Size& b) {
  const Size quotient = floor_div(a, b);
  return b != 0 && quotient * b == a ? std::optional(quotient) : std::nullopt;
}

std::optional<GridPlace> PaddedGrid::at_the_front_of(const Shape& shape) const {
  if (shape.size() < 2) return std::nullopt;
  const bool is_merged = shape[0] == texts * length;
  if (!is_merged && (shape.size() < 3 || shape[0] != texts || shape[1] != length))
    return std::nullopt;
  const Shape plain{texts, length, product(part(shape, is_merged ? 1 : 2))};
  return reshaped({texts == 1 ? std::nullopt : std::optional(Factor{-3, 1}), {-2, 1}}, plain,
                  shape);
}

std::optional<GridPlace> PaddedGrid::reshaped(const GridPlace& place, const Shape& from,
                                              const Shape& to) const {
  const std::optional<Factor> position = factor_with(stride_of(place.position, from), length, to);
  if (!position) return std::nullopt;
  if (!place.text) return GridPlace{std::nullopt, *position};
  const std::optional<Factor> text = factor_with(stride_of(*place.text, from), texts, to);
  return text ? std::optional(GridPlace{text, *position}) : std::nullopt;
}

Shape PaddedGrid::packed_shape(const GridPlace& place, Shape shape, const Size& count) const {
  if (place.text) shape.end()[place.text->axis] = floor_div(shape.end()[place.text->axis], texts);
  Size& positions = shape.end()[place.position.axis];
  positions = floor_div(positions, length) * count;
  return shape;
}

Term PaddedGrid::spread(const GridPlace& place, const Term& x, const Shape& shape) const {
  const Term aligned = with_rank(x, std::max(x.rank(), std::ssize(shape)));
  Shape whole = aligned.shape();
  if (place.text) whole.end()[place.text->axis] = shape.end()[place.text->axis];
  whole.end()[place.position.axis] = shape.end()[place.position.axis];
  return expand(aligned, whole);
}

Shape PaddedGrid::split(const GridPlace& place, const Shape& shape) const {
  const Size positions = stride_of(place.position, shape);
  std::array<std::pair<Size, Size>, 2> sides{
      // the extent and the stride, the outer first
      {{texts, place.text ? stride_of(*place.text, shape) : positions * length},
       {length, positions}}};
  if (has_texts_inside(place)) std::swap(sides[0], sides[1]);
  const auto& [outer, inner] = sides;
  return {floor_div(product(shape), outer.first * outer.second), outer.first,
          floor_div(outer.second, inner.first * inner.second), inner.first, inner.second};
}

int64_t PaddedGrid::cell_axis(const GridPlace& place) { return has_texts_inside(place) ? 1 : 2; }

Shape PaddedGrid::cell_shape(const GridPlace& place, const Shape& shape) const {
  const Shape sizes = split(place, shape);
  Shape cells{sizes[0], sizes[2], sizes[4]};
  cells.insert(cells.begin() + cell_axis(place), texts * length);
  return cells;
}

Term PaddedGrid::by_cell(const GridPlace& place, const Term& x) const {
  return reshape(transpose(reshape(x, split(place, x.shape())), cell_order(place)),
                 cell_shape(place, x.shape()));
}

Term PaddedGrid::from_cells(const GridPlace& place, const Term& cells, const Shape& shape) const {
  const Term apart = reshape(cells, permuted(split(place, shape), cell_order(place)));
  return reshape(transpose(apart, inverse(cell_order(place))), shape);
}

}  // namespace tenon
