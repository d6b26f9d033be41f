// Shares out work that is done once, such as compiling or loading. Runs have a pool of their own.
#pragma once

#include <cstddef>
#include <functional>

namespace tenon {

/// Calls `work` with each number below `count`, in order of starting, on up to `threads` threads of
/// which the caller's is one. 0 threads are as many as there are CPUs to use. After an exception no
/// more calls start, and it is thrown from here.
void for_each_in_parallel(std::size_t count, int threads,
                          const std::function<void(std::size_t)>& work);

}  // namespace tenon
