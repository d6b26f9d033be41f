// Regular expressions, which RE2 matches. A runtime may be built without it.
#ifdef TENON_HAS_RE2

#include <re2/re2.h>

#include <map>

#include "runtime/host/distinct_strings.h"
#include "support/error.h"

namespace tenon::host {
namespace {

/// Compiling a pattern can take far longer than matching, so each thread keeps some.
const RE2& compiled(std::string_view pattern) {
  constexpr std::size_t most_kept = 64;
  thread_local std::map<std::string, RE2> kept;
  if (kept.size() > most_kept) kept.clear();
  return kept.try_emplace(std::string(pattern), pattern, RE2::Quiet).first->second;
}

}  // namespace

void match_pattern(const HostCall& call) {
  const RE2& pattern = compiled(call.attribute("pattern").text);
  if (!pattern.ok()) fail("this machine's RE2 refuses the pattern: {}", pattern.error());
  map_distinct<bool>(call, [&](std::string_view text) { return RE2::FullMatch(text, pattern); });
}

}  // namespace tenon::host

#endif
