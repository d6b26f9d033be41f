#include "runtime/float_mode.h"

namespace tenon {
namespace {

#if defined(__x86_64__)
constexpr std::uint64_t standard_float_mode = 0x1f80;
std::uint64_t float_mode() { return __builtin_ia32_stmxcsr(); }
void set_float_mode(std::uint64_t mode) { __builtin_ia32_ldmxcsr(mode); }
#else
constexpr std::uint64_t standard_float_mode = 0;
std::uint64_t float_mode() {
  std::uint64_t mode = 0;
  asm volatile("mrs %0, fpcr" : "=r"(mode));
  return mode;
}
void set_float_mode(std::uint64_t mode) { asm volatile("msr fpcr, %0" : : "r"(mode)); }
#endif

}  // namespace

StandardFloatMode::StandardFloatMode() : saved_(float_mode()) {
  set_float_mode(standard_float_mode);
}
StandardFloatMode::~StandardFloatMode() { set_float_mode(saved_); }

}  // namespace tenon
