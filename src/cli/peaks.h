// What this machine can do at best, measured now.
#pragma once

namespace tenon {

struct Peaks {
  double flops_per_second;  ///< f32 multiply-adds on registers
  double bytes_per_second;  ///< reads from main memory
};

Peaks measure_peaks(int threads);

}  // namespace tenon
