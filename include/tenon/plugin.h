// A plugin is a shared library that adds operators, rules and host kernels. It defines one object,
// `tenon_plugin`. docs/plugins.md says how to write and build one.
#pragma once

#include <map>

#include "tenon/host_kernel.h"

namespace tenon {

class Registry;  // tenon/ir/op.h
class RuleSet;   // tenon/rewrite/rule.h

/// The version of Tenon and a digest of its public headers. Each binary has its own copy.
[[gnu::visibility("hidden")]] const char* plugin_interface();

struct Plugin {
  /// Leave it as it is. It stays first, so that any version can read it and refuse the rest.
  const char* interface = plugin_interface();
  /// A file that needs the plugin's host kernels asks for it by this name.
  std::string name;
  /// Called in each compile. An operator that models use is named "DOMAIN.OpType".
  void (*define)(Registry& ops, RuleSet& rules) = nullptr;
  /// By the names that the operators give to `Definition::host`.
  std::map<std::string, HostKernel, std::less<>> host_kernels;
};

}  // namespace tenon

extern "C" [[gnu::visibility("default")]] const tenon::Plugin tenon_plugin;
