// `tenon bench`: times whole runs, or each step.
#include <algorithm>
#include <chrono>
#include <numeric>

#include "backends/backend.h"
#include "cli/inputs.h"
#include "cli/job.h"
#include "cli/trace.h"
#include "support/error.h"
#include "support/host.h"
#include "support/median.h"
#include "support/text.h"

namespace tenon {
namespace {

using Clock = std::chrono::steady_clock;

constexpr std::size_t least_runs = 5;

double seconds_since(Clock::time_point start) {
  return std::chrono::duration<double>(Clock::now() - start).count();
}

void print_peaks(const Peaks& peaks) {
  fmt::print("peak {:.1f} GFLOP/s, {:.1f} GB/s from memory\n", peaks.flops_per_second / 1e9,
             peaks.bytes_per_second / 1e9);
}

void print_step(const std::string& number, const StepTime& step,
                const std::optional<Peaks>& peaks) {
  const auto share = [&](double rate, double Peaks::* peak) {
    return peaks ? fmt::format("{:.0f}%", 100 * rate / ((*peaks).*peak)) : "-";
  };
  const double flops = static_cast<double>(step.flops) / step.seconds;
  const double bytes = static_cast<double>(step.bytes) / step.seconds;
  fmt::print("{:>5} {:<12}{:>10.1f}{:>9.1f}{:>6}{:>8.1f}{:>6}  {}\n", number, step.kind,
             step.seconds * 1e6, flops / 1e9, share(flops, &Peaks::flops_per_second), bytes / 1e9,
             share(bytes, &Peaks::bytes_per_second), printable(join(step.nodes, ", ")));
}

/// A GPU's peaks are not measured.
void print_profile(const std::vector<std::vector<StepTime>>& runs,
                   const std::optional<Peaks>& peaks) {
  std::vector<StepTime> steps = runs.back();
  std::map<std::string, StepTime> by_kind;
  fmt::print("{:>5} {:<12}{:>10}{:>9}{:>6}{:>8}{:>6}  nodes\n", "step", "kind", "us", "GFLOP/s",
             "peak", "GB/s", "peak");
  for (std::size_t i = 0; i < steps.size(); ++i) {
    std::vector<double> times;
    for (const std::vector<StepTime>& run : runs) {
      if (run.size() == steps.size()) times.push_back(run[i].seconds);
    }
    steps[i].seconds = median(times);
    StepTime& total = by_kind.try_emplace(steps[i].kind, StepTime{steps[i].kind}).first->second;
    total.seconds += steps[i].seconds;
    total.flops += steps[i].flops;
    total.bytes += steps[i].bytes;
  }
  std::vector<std::size_t> order(steps.size());
  std::iota(order.begin(), order.end(), 0);
  std::ranges::stable_sort(order, std::greater(), [&](std::size_t i) { return steps[i].seconds; });
  for (const std::size_t i : order) print_step(std::to_string(i), steps[i], peaks);
  for (const auto& [kind, total] : by_kind) print_step("all", total, peaks);
  if (peaks) print_peaks(*peaks);
}

}  // namespace

void peaks_command(const Arguments& arguments) {
  print_peaks(measure_host_peaks(arguments.options.threads == 0 ? available_cpus()
                                                                : arguments.options.threads));
}

void bench_command(const Arguments& arguments) {
  Job job;
  const Model model = open_model(arguments);
  job.admit(model);
  const Feed feed = inputs_for(model, arguments, Generated::ForTiming);
  const Views inputs = views_of(feed);

  Session session = model.session();
  in_context(arguments.model, [&] { session.run(inputs); });
  std::vector<double> times;
  std::vector<std::vector<StepTime>> profiles;
  constexpr std::size_t max_profiles = 200;
  for (const auto begin = Clock::now(); job.as_first_decides(
           times.size() < least_runs || seconds_since(begin) < arguments.seconds);) {
    if (!model.states().empty()) session.reset();
    const auto start = Clock::now();
    if ((arguments.profiles || !arguments.trace.empty()) && profiles.size() < max_profiles) {
      profiles.push_back(session.profile(inputs));
    } else {
      session.run(inputs);
    }
    times.push_back(seconds_since(start));
  }
  if (!job.is_first()) return;
  const int threads =
      arguments.options.threads == 0 ? job.share_of(model.threads()) : model.threads();
  if (!arguments.trace.empty()) write_text(arguments, arguments.trace, trace_json(profiles));
  const bool is_on_gpu = !model.location().is_host();
  if (arguments.profiles)
    print_profile(profiles, is_on_gpu ? std::nullopt : std::optional(measure_host_peaks(threads)));
  fmt::print("median {:.3f} ms, fastest {:.3f} ms, {} runs on {}\n", median(times) * 1e3,
             std::ranges::min(times) * 1e3, times.size(),
             is_on_gpu ? "the GPU" : fmt::format("{} thread{}", threads, threads == 1 ? "" : "s"));
}

}  // namespace tenon
