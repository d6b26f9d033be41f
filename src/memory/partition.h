// Static and dynamic regions, and what follows from them for collectives.
//
// A step is static if its operands and its result have constant shapes. A run of steps of one kind
// is a region. The buffers that only static steps write have fixed offsets in memory that never
// moves; all others are laid out in each run.
#pragma once

#include <optional>

#include "memory/plan.h"

namespace tenon {

bool is_static_step(const Node& node);
/// Whether a buffer has a fixed address, provided that only static steps write it.
bool may_be_fixed(const Buffer& buffer);

/// Where a collective stands, which decides the memory that it may use.
enum class Binding : std::uint8_t {
  DynamicRegion,
  StaticRegion,  // of a dynamic graph
  StaticGraph,
  RefreshedGraph,  // a static one, with `refresh_addresses`
  BesideDevice,    // in the host's buffers, which grow on demand
};

/// The one place that gives collectives their bindings. It goes by shapes and options alone, so
/// all ranks decide alike. Each persistent collective gets a staging copy on either side.
void bind_collectives(IrGraph& graph, bool refresh_addresses, Memories memories);
Binding binding_of(const Node& collective);

/// Whether the collective's request is set up once, and so is bound to its addresses.
inline bool is_persistent(Binding binding) {
  return binding == Binding::StaticRegion || binding == Binding::StaticGraph;
}
/// Which way of calling MPI the collective has, and why.
std::string explain_binding(const Node& collective);

/// One of the copies around a persistent collective.
struct Staging {
  const Node* collective;
  /// The side of the copy that the collective would use without it.
  const Value* outside;
};
std::optional<Staging> staging_by(const Node& node);

}  // namespace tenon
