// The runtime's own host kernels. Their names are part of the file format.
#pragma once

#include <map>

#include "tenon/host_kernel.h"

namespace tenon {

using HostKernels = std::map<std::string, HostKernel, std::less<>>;

const HostKernels& builtin_host_kernels();

}  // namespace tenon
