// Random numbers. Those with a seed come from the Mersenne Twister.
#include <unistd.h>

#include <algorithm>
#include <random>

#include "runtime/host/kernels.h"
#include "support/error.h"

namespace tenon::host {
namespace {

/// 53 bits from two draws, as in the Mersenne Twister's reference code. A seed thus gives the
/// numbers that it gives in ONNX's reference implementation.
double uniform(std::mt19937& engine) {
  const std::uint64_t high = engine() >> 5;
  const std::uint64_t low = engine() >> 6;
  return static_cast<double>(high << 26 | low) * 0x1p-53;
}

/// A stream of zeros is the seed's own. Any other is mixed into the seed rather than added to it,
/// so that it is not the stream of a neighbouring seed.
std::mt19937 engine_for(int64_t seed, std::span<const int64_t> stream) {
  if (seed < 0) return std::mt19937(std::random_device()());
  if (std::ranges::count(stream, 0) == std::ssize(stream)) return std::mt19937(seed);
  std::vector<int64_t> words{seed};  // seed_seq takes the low 32 bits of each
  for (const int64_t number : stream) words.insert(words.end(), {number, number >> 32});
  std::seed_seq mixed(words.begin(), words.end());
  return std::mt19937(mixed);
}

/// Vigna's SplitMix64, each of whose numbers follows from its position alone.
void draw_unseeded(const HostCall& call) {
  std::uint64_t start = 0;
  if (getentropy(&start, sizeof start) != 0) fail("the system gives no random numbers");
  const auto values = elements<double>(call.result);
  for_each_item(call, std::ssize(values), 8, [=](int64_t i) {
    std::uint64_t bits = start + i * 0x9e3779b97f4a7c15;
    bits = (bits ^ bits >> 30) * 0xbf58476d1ce4e5b9;
    bits = (bits ^ bits >> 27) * 0x94d049bb133111eb;
    values[i] = static_cast<double>(static_cast<int64_t>((bits ^ bits >> 31) >> 11)) * 0x1p-53;
  });
}

void draw(const HostCall& call, std::span<const int64_t> stream) {
  if (integer(call, "seed") < 0 && integer(call, "normal") == 0) return draw_unseeded(call);
  std::mt19937 engine = engine_for(integer(call, "seed"), stream);
  const auto values = elements<double>(call.result);
  if (integer(call, "normal") == 0) {
    std::ranges::generate(values, [&] { return uniform(engine); });
  } else {
    std::normal_distribution<double> normal;
    std::ranges::generate(values, [&] { return normal(engine); });
  }
}

}  // namespace

void random_stream(const HostCall& call) { draw(call, call.attribute("stream").integers); }

void random(const HostCall& call) { draw(call, {}); }

}  // namespace tenon::host
