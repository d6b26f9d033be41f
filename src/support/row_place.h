// Where one row of a run lies in a paged cache.
#pragma once

#include <cstdint>

namespace tenon {

/// The columns of the result of PlaceRows.
struct RowPlace {
  enum Column : std::uint8_t { Sequence, Position, Page, Slot, Columns };
};

}  // namespace tenon
