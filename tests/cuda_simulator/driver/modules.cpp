// The driver API: modules and launches.
#include <algorithm>
#include <cstdio>
#include <cstring>
#include <span>

#include "driver/device.h"

namespace simulator {
namespace {

/// CUDA 11.8 reads PTX 7.8, CUDA 12.3 reads 8.3, and so on. (12.6 to 12.9 are a step behind.)
int newest_ptx(const Settings& settings) {
  return (settings.driver_version / 1000 - 4) * 10 + settings.driver_version % 1000 / 10;
}

Module load(Device& device, std::string_view text) {
  const ModuleSyntax syntax = parse_module(text);
  if (syntax.version > newest_ptx(device.settings)) {
    fail(Status::UnsupportedPtxVersion, "this driver does not read PTX version ", syntax.version);
  }
  if (static_cast<u64>(syntax.target) > device.settings.capability) {
    fail(Status::InvalidPtx, "this device does not run sm_", syntax.target);
  }
  Module module;
  std::map<std::string_view, u64> globals;
  for (const Variable& variable : syntax.variables) {
    if (variable.space != Space::Global && variable.space != Space::Constant) continue;
    const Allocation& place = device.memory.allocate(variable.bytes, false);
    std::ranges::copy(variable.initial, place.at(place.address));
    place.mark_written(place.address, place.bytes);
    module.variables.push_back(globals[variable.name] = place.address);
  }
  for (const Entry& entry : syntax.entries) {
    auto kernel = std::make_shared<Kernel>(decode(syntax, entry, globals));
    if (kernel->shared_bytes > default_shared_bytes) {
      fail(Status::InvalidPtx, entry.name, " has too much static shared memory");
    }
    module.functions[kernel->name] =
        device.functions.add({kernel, default_shared_bytes - kernel->shared_bytes});
  }
  device.count("module_loads");
  return module;
}

std::span<char> error_log_in(unsigned count, const int* options, void** values) {
  constexpr int error_log = 5, error_log_bytes = 6;
  char* log = nullptr;
  u32 bytes = 0;
  for (unsigned i = 0; i < count; ++i) {
    require(options[i] == error_log || options[i] == error_log_bytes, "unknown option");
    if (options[i] == error_log) log = static_cast<char*>(values[i]);
    if (options[i] == error_log_bytes) bytes = reinterpret_cast<u64>(values[i]);
  }
  return {log, bytes};
}

struct LaunchAttribute {
  int id;
  alignas(8) std::array<int, 16> value;
};

struct LaunchConfig {
  Extents grid, block;
  unsigned shared_bytes;
  Stream* stream;
  const LaunchAttribute* attributes;
  unsigned attribute_count;
};

void check_shape(const LaunchConfig& config, const Function& function) {
  const u64 threads = volume(config.block);
  require(threads > 0 && volume(config.grid) > 0, "an empty grid or block");
  require(config.grid[0] >> 31 == 0 && config.grid[1] >> 16 == 0 && config.grid[2] >> 16 == 0,
          "the grid is too large");
  require(threads <= std::min<u64>(function.kernel->max_threads, 1024) && config.block[2] <= 64,
          "the block is too large");
  require(function.kernel->required_threads == 0 || function.kernel->required_threads == threads,
          "the block is not of the size that .reqntid states");
  require(config.shared_bytes <= function.max_dynamic_shared_bytes,
          "more dynamic shared memory than the function's attribute allows");
}

u32 cluster_size(const Device& device, const LaunchAttribute& attribute, const Extents& grid) {
  constexpr int most_blocks = 8;
  const int blocks = attribute.value[0];
  if (device.settings.capability < 90) fail(Status::NotSupported, "clusters need sm_90");
  require(attribute.value[1] == 1 && attribute.value[2] == 1, "only clusters along x are known");
  if (blocks < 1 || blocks > most_blocks) {
    fail(Status::InvalidClusterSize, "a cluster has from 1 to ", most_blocks, " blocks");
  }
  if (grid[0] % blocks != 0) {
    fail(Status::InvalidClusterSize, "the grid is not a multiple of the cluster");
  }
  return blocks;
}

void launch(Device& device, const LaunchConfig& config, const Function& function,
            void** parameters) {
  check_shape(config, function);
  Launch made{function.kernel, config.grid, config.block, config.shared_bytes};
  made.parameters.resize(function.kernel->parameter_bytes);
  for (const Kernel::Parameter& parameter : function.kernel->parameters) {
    require(parameters != nullptr, "the kernel has parameters");
    std::memcpy(&made.parameters[parameter.offset], *parameters++, parameter.bytes);
  }
  bool is_programmatic = false;
  for (const LaunchAttribute& attribute : std::span(config.attributes, config.attribute_count)) {
    constexpr int cluster_dimension = 4, programmatic_stream_serialization = 6;
    if (attribute.id == cluster_dimension) {
      made.cluster = cluster_size(device, attribute, config.grid);
    } else {
      require(attribute.id == programmatic_stream_serialization, "unknown launch attribute");
      is_programmatic = attribute.value[0] != 0;
    }
  }
  Work work{std::make_shared<Launch>(std::move(made))};
  work.is_programmatic = is_programmatic;
  Stream& stream = device.stream(config.stream);
  if (work.is_programmatic && device.settings.capability < 90) {
    fail(Status::NotSupported, "programmatic dependent launch needs sm_90");
  }
  if (work.is_programmatic && stream.capture && device.settings.driver_version < 12030) {
    spoil(*stream.capture, Status::CaptureUnsupported, "programmatic edges need CUDA 12.3");
  }
  device.count(stream.capture ? "captured_launches" : "direct_launches");
  device.enqueue(stream, std::move(work));
}

}  // namespace

// NOLINTBEGIN(readability-identifier-naming)

DRIVER_API Status cuModuleLoadDataEx(Module** module, const char* text, unsigned count,
                                     const int* options, void** values) {
  return enter([&](Device& device) {
    const std::span<char> log = error_log_in(count, options, values);
    try {
      *module = device.modules.add(load(device, text));
    } catch (const Fault& fault) {
      std::snprintf(log.data(), log.size(), "%s", fault.message.c_str());
      throw;
    }
  });
}

DRIVER_API Status cuModuleUnload(Module* module) {
  return enter([&](Device& device) {
    device.scheduler.finish_all();
    for (const auto& [name, function] : device.modules[module].functions) {
      function->kernel->is_loaded = false;
      device.functions.remove(function);
    }
    for (const u64 address : module->variables) device.memory.free(address, false);
    device.modules.remove(module);
  });
}

DRIVER_API Status cuModuleGetFunction(Function** function, Module* module, const char* name) {
  return enter([&](Device& device) {
    if (!device.modules[module].functions.contains(name))
      fail(Status::NotFound, "no kernel ", name);
    *function = module->functions.at(name);
  });
}

DRIVER_API Status cuFuncSetAttribute(Function* function, int attribute, int value) {
  return enter([&](Device& device) {
    constexpr int max_dynamic_shared_bytes = 8;
    require(attribute == max_dynamic_shared_bytes, "unknown function attribute");
    const u64 bytes = device.functions[function].kernel->shared_bytes + value;
    require(value >= 0 && bytes <= device.settings.max_shared_bytes(),
            "more shared memory than the device has");
    function->max_dynamic_shared_bytes = value;
  });
}

DRIVER_API Status cuLaunchKernelEx(const LaunchConfig* config, Function* function,
                                   void** parameters, void** extra) {
  return enter([&](Device& device) {
    require(extra == nullptr, "parameters in a buffer are unknown");
    launch(device, *config, device.functions[function], parameters);
  });
}

DRIVER_API Status cuLaunchKernel(Function* function, u32 grid_x, u32 grid_y, u32 grid_z,
                                 u32 block_x, u32 block_y, u32 block_z, u32 shared_bytes,
                                 Stream* stream, void** parameters, void** extra) {
  const LaunchConfig config{
      {grid_x, grid_y, grid_z}, {block_x, block_y, block_z}, shared_bytes, stream};
  return cuLaunchKernelEx(&config, function, parameters, extra);
}

// NOLINTEND(readability-identifier-naming)

}  // namespace simulator
