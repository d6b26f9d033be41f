#include "compiler/definitions.h"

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

RuleSet rules_for(const PrecisionPlan& plan, const Backend& backend) {
  RuleSet rules = builtin_rules();
  backend.add_rules(rules, plan);
  return rules;
}

Definitions definitions_with(const Options& options, const Backend& backend,
                             const PrecisionPlan& plan) {
  Definitions definitions{all_ops(), rules_for(plan, backend)};
  for (const Plugin* plugin : load_plugins(options.plugins)) {
    in_context("plugin " + quote(plugin->name), [&] { add_plugin(*plugin, definitions); });
  }
  return definitions;
}

}  // namespace tenon
