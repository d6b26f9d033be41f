// Loading plugins. Their paths come from the user alone: a model holds only their names.
#pragma once

#include "tenon/plugin.h"

namespace tenon {

/// Each plugin once. None is ever unloaded, since models and exceptions point into its code.
std::vector<const Plugin*> load_plugins(const std::vector<std::string>& paths);

/// What a file calls a host kernel of `plugin`.
std::string stored_name(const Plugin& plugin, std::string_view kernel);

/// The kernels that a file names, from the runtime's own and from those of the plugins.
std::vector<HostKernel> find_host_kernels(const std::vector<std::string>& names,
                                          const std::vector<std::string>& plugin_paths);

}  // namespace tenon
