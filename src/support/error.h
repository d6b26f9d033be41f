// Raising errors. `fail` is for the user's mistakes and `ensure` for Tenon's own.
#pragma once

#include <fmt/core.h>

#include <string_view>

#include "tenon/error.h"

namespace tenon {

/// A broken invariant: a bug in Tenon, whatever the input was.
class InternalError : public Error {
 public:
  explicit InternalError(std::string_view what) : Error(fmt::format("internal error: {}", what)) {}
};

template <class... Args>
[[noreturn]] void fail(fmt::format_string<Args...> format, Args&&... args) {
  throw Error(fmt::vformat(format, fmt::make_format_args(args...)));
}

inline void ensure(bool invariant, std::string_view what) {
  if (!invariant) throw InternalError(what);
}

/// Runs `body`, and puts `context` in front of the message of any user error that it raises.
template <class Body>
decltype(auto) in_context(std::string_view context, Body&& body) {
  try {
    return body();
  } catch (const InternalError&) {
    throw;
  } catch (const Error& error) {
    if (context.empty()) throw;
    fail("{}: {}", context, error.what());
  }
}

}  // namespace tenon
