#include "runtime/plugins.h"

#include <dlfcn.h>

#include <algorithm>
#include <filesystem>
#include <mutex>

#include "runtime/detach_library.h"
#include "runtime/host/builtin.h"
#include "support/error.h"
#include "support/text.h"

namespace tenon {
namespace {

/// Between a plugin's name and its kernel's.
constexpr char separator = '/';

/// dlopen gives the code that it first found at a path, whatever lies there now.
void* open_unchanged(const std::string& file) {
  static std::mutex mutex;
  static std::map<void*, std::filesystem::file_time_type> first_seen;
  void* library = dlopen(file.c_str(), RTLD_NOW | RTLD_LOCAL);
  if (library == nullptr) fail("{}", dlerror());
  std::error_code error;
  const auto written = std::filesystem::last_write_time(file, error);
  if (error) return library;
  const std::scoped_lock lock(mutex);
  const auto [first, is_new] = first_seen.try_emplace(library, written);
  if (is_new) detach_from_file(library, file);
  if (first->second != written)
    fail("it has changed since this process loaded it; restart, or give it a new name");
  return library;
}

const Plugin& load_plugin(const std::string& path) {
  // Given a bare name, dlopen would search the system's folders.
  void* library = open_unchanged(path.find('/') == std::string::npos ? "./" + path : path);
  const auto* plugin = static_cast<const Plugin*>(dlsym(library, "tenon_plugin"));
  if (plugin == nullptr) fail("it does not define tenon_plugin");
  if (std::string_view(plugin->interface) != plugin_interface()) {
    fail("it was built for Tenon {}, and this is {}; build it again", plugin->interface,
         plugin_interface());
  }
  if (plugin->name.empty() || plugin->name.find(separator) != std::string::npos) {
    fail("its name must not be empty or contain {}", separator);
  }
  return *plugin;
}

HostKernel find_host_kernel(std::string_view name, const std::vector<const Plugin*>& plugins) {
  const HostKernels* kernels = &builtin_host_kernels();
  const std::size_t split = name.find(separator);
  if (split != std::string_view::npos) {
    const auto plugin = std::ranges::find(plugins, name.substr(0, split), &Plugin::name);
    if (plugin == plugins.end()) {
      fail("the model needs the plugin {}; give its path with the `plugins` option (--plugin)",
           quote(name.substr(0, split)));
    }
    kernels = &(*plugin)->host_kernels;
  }
  const auto kernel =
      kernels->find(split == std::string_view::npos ? name : name.substr(split + 1));
  if (kernel == kernels->end())
    fail("the model needs the host kernel {}, which this build lacks", quote(name));
  return kernel->second;
}

}  // namespace

std::vector<const Plugin*> load_plugins(const std::vector<std::string>& paths) {
  std::vector<const Plugin*> plugins;
  for (const std::string& path : paths) {
    const Plugin* plugin = in_context("plugin " + quote(path), [&] { return &load_plugin(path); });
    const auto namesake = std::ranges::find(plugins, plugin->name, &Plugin::name);
    if (namesake == plugins.end()) {
      plugins.push_back(plugin);
    } else if (*namesake != plugin) {
      fail("two plugins are named {}", quote(plugin->name));
    }
  }
  return plugins;
}

std::string stored_name(const Plugin& plugin, std::string_view kernel) {
  return fmt::format("{}{}{}", plugin.name, separator, kernel);
}

std::vector<HostKernel> find_host_kernels(const std::vector<std::string>& names,
                                          const std::vector<std::string>& plugin_paths) {
  const std::vector<const Plugin*> plugins = load_plugins(plugin_paths);
  std::vector<HostKernel> kernels;
  kernels.reserve(names.size());
  for (const std::string& name : names) kernels.push_back(find_host_kernel(name, plugins));
  return kernels;
}

}  // namespace tenon
