#include "compiler/precision/samples.h"

#include <algorithm>
#include <chrono>
#include <cmath>

#include "support/comparison.h"
#include "support/error.h"
#include "support/median.h"
#include "support/tensor_data.h"
#include "support/text.h"
#include "tenon/interrupt.h"
#include "tenon/support/size.h"

namespace tenon {
namespace {

/// With fewer, the scales would rest on one input, or the verdict would.
constexpr std::size_t least_samples = 4;
/// One in this many is kept back.
constexpr std::size_t verified_share = 3;

bool has_nan(const Tensor& tensor) {
  for (int64_t i = 0; is_float(tensor.dtype()) && i < tensor.size(); ++i) {
    if (std::isnan(number_at(tensor, i))) return true;
  }
  return false;
}

bool are_equal(const Sample& a, const Sample& b) {
  return std::ranges::equal(a, b, [](const auto& x, const auto& y) {
    return x.first == y.first && identical(x.second, y.second);
  });
}

std::vector<std::size_t> distinct(const std::vector<Sample>& samples) {
  std::map<std::uint64_t, std::vector<std::size_t>> by_hash;
  std::vector<std::size_t> numbers;
  for (std::size_t i = 0; i < samples.size(); ++i) {
    std::uint64_t hash = 0;
    for (const auto& [name, tensor] : samples[i])
      hash = hash_combine(hash, hash_bytes(bytes_in(tensor)));
    const auto is_same = [&](std::size_t other) { return are_equal(samples[i], samples[other]); };
    if (std::ranges::any_of(by_hash[hash], is_same)) continue;
    by_hash[hash].push_back(i);
    numbers.push_back(i);
  }
  return numbers;
}

std::vector<Tensor> floats_in(const Output& output) {
  std::vector<Tensor> tensors;
  if (const auto* tensor = std::get_if<Tensor>(&output.value)) tensors = {*tensor};
  if (const auto* sequence = std::get_if<std::vector<Tensor>>(&output.value)) tensors = *sequence;
  if (const auto* maps = std::get_if<Maps>(&output.value)) tensors = {maps->values};
  std::erase_if(tensors, [](const Tensor& tensor) { return !is_float(tensor.dtype()); });
  return tensors;
}

Views views_of(const Sample& sample) {
  Views views;
  for (const auto& [name, tensor] : sample) {
    TensorView view = tensor.view();
    view.writable = false;
    views[name] = view;
  }
  return views;
}

}  // namespace

void check_samples(const Options& options) {
  if (options.precision != "auto") {
    if (!options.samples.empty() || options.max_error != Options().max_error)
      fail("samples and max_error are for precision \"auto\", not {}", quote(options.precision));
    return;
  }
  if (!(options.max_error > 0 && options.max_error < 1))
    fail("max_error is a share of the output's size, above 0 and below 1, not {}",
         options.max_error);
  for (std::size_t i = 0; i < options.samples.size(); ++i) {
    for (const auto& [name, tensor] : options.samples[i]) {
      if (has_nan(tensor)) fail("sample {}: input {} holds a NaN", i, quote(name));
    }
  }
  if (const std::size_t count = distinct(options.samples).size(); count < least_samples) {
    fail("precision \"auto\" needs at least {} different samples of real input, and has {}",
         least_samples, count);
  }
}

Samples::Samples(const std::vector<Sample>& given, const Model& as_written) : given_(given) {
  std::vector<double> times;
  bool has_floats = false;
  for (const std::size_t i : distinct(given)) {
    (times.size() % verified_share == 1 ? for_verifying : for_tuning).push_back(i);
    const auto start = std::chrono::steady_clock::now();
    expected_[i] = run(as_written, i);
    times.push_back(
        std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count());
    for (const Output& output : expected_[i]) {
      const std::vector<Tensor> floats = floats_in(output);
      has_floats = has_floats || !floats.empty();
      if (std::ranges::any_of(floats, has_nan))
        fail("sample {}: the model as written gives NaN in {}", i, quote(output.name));
    }
  }
  if (!has_floats) {
    fail(
        "precision \"auto\" measures float outputs, and the model has none; name an inner value in "
        "outputs");
  }
  seconds = median(times);
}

Outputs Samples::run(const Model& model, std::size_t sample, const Sample& more) const {
  InterruptCheck::poll();
  Views views = views_of(given_[sample]);
  views.merge(views_of(more));
  return in_context(fmt::format("sample {}", sample), [&] {
    return model.states().empty() ? model.run(views) : model.session().run(views);
  });
}

std::vector<StepTime> Samples::profile(Session& session, std::size_t sample) const {
  session.reset();
  return session.profile(views_of(given_[sample]));
}

double Samples::error(const Model& model, std::size_t sample, const Sample& more) const {
  const Outputs outputs = run(model, sample, more);
  double worst = 0;
  for (const Output& wanted : expected_.at(sample)) {
    const std::vector<Tensor> expected = floats_in(wanted);
    const std::vector<Tensor> got = floats_in(outputs.named(wanted.name));
    if (got.size() != expected.size()) return INFINITY;
    for (std::size_t i = 0; i < got.size(); ++i)
      worst = std::max(worst, rms_error(got[i], expected[i]));
  }
  return worst;
}

double Samples::worst_error(const Model& model, std::span<const std::size_t> samples) const {
  double worst = 0;
  for (const std::size_t sample : samples) worst = std::max(worst, error(model, sample));
  return worst;
}

}  // namespace tenon
