#include "compiler/definitions.h"

#include "ops/builtin.h"
#include "rewrite/builtin.h"
#include "runtime/plugins.h"
#include "support/error.h"
#include "support/text.h"

namespace tenon {
namespace {

void add_plugin(const Plugin& plugin, Definitions& definitions) {
  if (plugin.define == nullptr) return;
  Registry own;
  plugin.define(own, definitions.rules);
  for (auto [name, op] : own.all()) {
    if (!op.infer) fail("operator {} has no shape inference", name);
    if (op.form == Form::Element && !op.element) {
      fail("operator {} has no expression, decomposition or host kernel", name);
    }
    if (op.form == Form::Host) {
      if (!plugin.host_kernels.contains(op.host_kernel)) {
        fail("operator {} needs the host kernel {}", name, quote(op.host_kernel));
      }
      op.host_kernel = stored_name(plugin, op.host_kernel);
    }
    definitions.ops.add(std::move(op));
  }
}

}  // namespace

Definitions definitions_with(const std::vector<std::string>& plugin_paths) {
  Definitions definitions{builtin_ops(), builtin_rules()};
  for (const Plugin* plugin : load_plugins(plugin_paths)) {
    in_context("plugin " + quote(plugin->name), [&] { add_plugin(*plugin, definitions); });
  }
  return definitions;
}

}  // namespace tenon
