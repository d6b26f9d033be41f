#include "compiler/precision/search.h"

#include <fmt/core.h>

#include <algorithm>
#include <cmath>

#include "compiler/precision/ladder.h"
#include "compiler/precision/probes.h"
#include "compiler/precision/samples.h"
#include "support/error.h"
#include "support/median.h"

namespace tenon {
namespace {

/// Of the budget. Other inputs will be a little worse than the worst sample.
constexpr double safe_share = 0.8;
/// How long the runs of one phase may take, at the speed of the model as written.
constexpr double seconds_to_judge = 3;
constexpr double seconds_to_time = 1;
constexpr double seconds_to_probe = 25;
constexpr std::size_t most_timing_rounds = 15;
constexpr std::size_t most_samples_for_a_probe = 4;
/// A format must save this share of a layer's time, or the gain may be noise.
constexpr double least_gain = 0.05;
/// The search ends when no rung in doubt could save this share of the time.
constexpr double least_worth_a_trial = 0.015;
constexpr int most_trials = 5;
constexpr int most_verifications = 4;
/// An error of 100% and more says no more than that the layer must stay wide.
constexpr double ruinous_error = 1;

/// "int8" stands for each layer's narrowest.
const std::vector<std::string> measured_formats{std::string(as_written), "int16", "bf16", "int8"};

class Search {
 public:
  Search(const Options& options, const TrialCompiler& compile, bool expected_case)
      : options_(options),
        compile_(std::bind_front(compile, expected_case)),
        blank_(options),
        reference_(announced("running the model as written", [&] { return compile_(blank_, {}); })),
        samples_(options.samples, *reference_),
        judged_(part(samples_.for_tuning, 0, static_cast<int64_t>(runs_in(seconds_to_judge, 3)))),
        kept_back_(samples_.for_verifying),
        goal_(safe_share * options.max_error) {}

  PrecisionPlan run() {
    collect_statistics();
    if (layers_.empty()) return giving_up("the model has no product that could be narrower");
    measure_formats();
    measure_harms();
    const Ladder ladder(effects());
    std::size_t lowest = 0;
    double goal = goal_;
    for (int attempt = 0; attempt < most_verifications; ++attempt) {
      const std::optional<Trial> trial = lowest_rung_within(ladder, lowest, goal);
      if (!trial) break;
      tell(fmt::format("verifying on {} other samples", kept_back_.size()));
      std::vector<double> errors;
      errors.reserve(kept_back_.size());
      for (const std::size_t sample : kept_back_)
        errors.push_back(samples_.error(trial->model, sample));
      const auto worst = std::ranges::max_element(errors);
      if (*worst <= goal_) return verified(ladder, trial->rung, std::max(*worst, trial->error));
      lowest = trial->rung + 1;
      // The search learns from the sample that failed, unless nothing would be left to verify on.
      if (kept_back_.size() > 1) {
        judged_.push_back(kept_back_[worst - errors.begin()]);
        std::erase(kept_back_, judged_.back());
        correction_ = std::pow(std::min(*worst, ruinous_error), 2) / ladder.harm(trial->rung);
      } else {
        goal = trial->error * std::max(goal_ / *worst, 0.25);
      }
    }
    return giving_up("no faster mix keeps within max_error");
  }

 private:
  struct Trial {
    std::size_t rung;
    Model model;
    double error;
  };

  void tell(std::string_view news) const {
    if (options_.on_progress) options_.on_progress(fmt::format("precision: {}", news));
  }
  Model announced(std::string_view news, const std::function<Model()>& work) const {
    tell(news);
    return work();
  }
  std::size_t runs_in(double seconds, std::size_t at_least) const {
    return std::max(static_cast<std::size_t>(seconds / std::max(samples_.seconds, 1e-3)), at_least);
  }

  void collect_statistics() {
    tell(fmt::format("finding the ranges of {} samples", samples_.for_tuning.size()));
    const Model watched =
        compile_(blank_, [&](IrGraph& graph) { layers_ = watch_layers(graph, blank_); });
    for (std::size_t i = 0; i < layers_.size(); ++i) by_name_.emplace(layers_[i].name, i);
    for (const std::size_t sample : samples_.for_tuning)
      statistics_.add(samples_.run(watched, sample));
  }

  LayerChoice choice(const Layer& layer, const std::string& format, std::string reason = {}) const {
    return {format, std::move(reason), layer.is_watched ? statistics_.of(layer.key) : std::nullopt};
  }

  /// A layer that cannot take the format gets bf16, so that the steps around it are as they will
  /// be.
  PrecisionPlan uniform_plan(const std::string& format) const {
    PrecisionPlan plan = blank_;
    for (const Layer& layer : layers_) {
      const bool takes_it = std::ranges::count(layer.formats, format) != 0;
      if (takes_it || format == "int8")
        plan.layers[layer.key] = choice(layer, takes_it ? format : "bf16");
    }
    return plan;
  }

  /// Finds the time of each layer in each format, and the error of each format in all layers.
  void measure_formats() {
    std::vector<Session> sessions;
    for (const std::string& format : measured_formats) {
      if (format == as_written) {
        sessions.push_back(reference_->session());
        continue;
      }
      const Model model = compile_(uniform_plan(format), {});
      std::vector<double>& errors = whole_errors_[format];
      for (const std::size_t sample : judged_)
        errors.push_back(std::min(samples_.error(model, sample), ruinous_error));
      tell(fmt::format("{} throughout has an error of {:.2g}", format, std::ranges::max(errors)));
      sessions.push_back(model.session());
    }
    // In turns, since a machine's speed drifts.
    for (std::size_t round = 0; round < std::min(runs_in(seconds_to_time, 3), most_timing_rounds);
         ++round) {
      for (std::size_t i = 0; i < sessions.size(); ++i)
        note_times(measured_formats[i], samples_.profile(sessions[i], judged_[0]));
    }
    reference_.reset();
  }

  /// The layers that a step works for. Its epilogue may prepare the input of later ones, which do
  /// not count; a second product of the same input does.
  std::set<std::size_t> owners_of(const StepTime& step) const {
    std::set<std::size_t> owners;
    for (const std::string& name : step.nodes) {
      const bool is_first = owners.empty();
      for (auto [next, end] = by_name_.equal_range(name); next != end; ++next) {
        if (is_first || layers_[next->second].input == layers_[*owners.begin()].input)
          owners.insert(next->second);
      }
    }
    return owners;
  }

  void note_times(const std::string& format, const std::vector<StepTime>& steps) {
    std::vector<double> seconds(layers_.size());
    for (const StepTime& step : steps) {
      const std::set<std::size_t> owners = owners_of(step);
      for (const std::size_t i : owners)
        seconds[i] += step.seconds / static_cast<double>(owners.size());
    }
    std::vector<double>& least = seconds_.try_emplace(format, seconds).first->second;
    std::ranges::transform(least, seconds, least.begin(), std::ranges::min);
  }

  /// Narrows one layer at a time, or a few neighbours if the model is slow to run.
  void measure_harms() {
    const Model switched =
        announced(fmt::format("measuring the harm of {} layers", layers_.size()), [&] {
          return compile_(uniform_plan("int8"),
                          [&](IrGraph& graph) { add_switches(graph, layers_); });
        });
    const std::size_t runs = runs_in(seconds_to_probe, 8);
    const std::size_t groups = std::min(runs, layers_.size());
    const std::vector<double>& errors = whole_errors_.at("int8");
    Ints order = iota(0, std::ssize(judged_));
    std::ranges::stable_sort(order, std::greater(), [&](int64_t i) { return errors[i]; });
    std::vector<std::size_t> hardest = permuted(judged_, order);
    hardest.resize(std::min({runs / groups, most_samples_for_a_probe, hardest.size()}));
    const Tensor range(DType::I64, {2});
    for (std::size_t group = 0; group < groups; ++group) {
      const std::size_t first = harms_.size();
      const std::size_t end = (group + 1) * layers_.size() / groups;
      std::ranges::copy(std::array{first, end}, range.values<int64_t>().begin());
      double harm = 0;
      for (const std::size_t sample : hardest)
        harm += std::pow(
            std::min(samples_.error(switched, sample, {{switch_input, range}}), ruinous_error), 2);
      harms_.resize(end, harm / static_cast<double>(hardest.size() * (end - first)));
    }
  }

  std::vector<std::vector<Effect>> effects() const {
    // A layer that is sensitive to one rounding is as sensitive to a finer one. The median leaves
    // out a sample that sits on a knife's edge, and so suffers as much from any.
    std::map<std::string, double> shares;
    for (const auto& [format, errors] : whole_errors_)
      shares[format] = std::min(
          std::pow(median(errors) / std::max(median(whole_errors_.at("int8")), 1e-15), 2), 0.5);
    std::vector<std::vector<Effect>> all;
    for (std::size_t i = 0; i < layers_.size(); ++i) {
      const double wide = seconds_.at(std::string(as_written))[i];
      std::vector<Effect>& own =
          all.emplace_back(std::vector<Effect>{{std::string(as_written), wide, 0}});
      for (const std::string& format : layers_[i].formats) {
        const double seconds = seconds_.at(format)[i];
        const double share = format == layers_[i].formats.back() ? 1 : shares.at(format);
        // A layer that the samples never reached stays as it is.
        if (seconds < (1 - least_gain) * wide)
          own.push_back({format, seconds, std::max(harms_[i] * share, 1e-30)});
      }
    }
    return all;
  }

  PrecisionPlan plan_at(const Ladder& ladder, std::size_t rung) const {
    PrecisionPlan plan = blank_;
    const std::vector<Effect> chosen = ladder.choices(rung);
    const std::vector<Effect> fastest = ladder.choices(0);
    for (std::size_t i = 0; i < layers_.size(); ++i) {
      const auto describe = [&](const Effect& effect) {
        return fmt::format("{:.2g} times as fast, and adds an error of {:.2g}",
                           seconds_.at(std::string(as_written))[i] / effect.seconds,
                           std::sqrt(effect.harm));
      };
      std::string reason = "no narrower format is faster";
      if (chosen[i].format != as_written) reason = "it is " + describe(chosen[i]);
      if (chosen[i].format != fastest[i].format)
        reason = fmt::format("the budget has no room for {}, which is {}", fastest[i].format,
                             describe(fastest[i]));
      plan.layers[layers_[i].key] = choice(layers_[i], chosen[i].format, reason);
    }
    return plan;
  }

  /// Each trial corrects the prediction that picks the next. Nothing if only the top would do.
  std::optional<Trial> lowest_rung_within(const Ladder& ladder, std::size_t low, double goal) {
    std::optional<Trial> best;
    std::size_t high = ladder.size() - 1;
    for (int trials = 0; low < high && (trials < most_trials || !best); ++trials) {
      if (best &&
          ladder.seconds(high) - ladder.seconds(low) < least_worth_a_trial * ladder.seconds(high))
        break;
      // Once the trials have run out, each further one aims lower, so that one succeeds soon.
      const double aim =
          goal * goal * std::pow(0.5, std::max(trials + 2 - most_trials, 0) * (best ? 0 : 1));
      std::size_t rung = low;
      while (rung + 1 < high && ladder.harm(rung) * correction_ > aim) ++rung;
      if (best &&
          ladder.seconds(high) - ladder.seconds(rung) < least_worth_a_trial * ladder.seconds(high))
        rung = (low + rung) / 2;
      Model model = compile_(plan_at(ladder, rung), {});
      const double error = samples_.worst_error(model, judged_);
      tell(fmt::format("a mix whose layers are {:.2f} times as fast has an error of {:.2g}",
                       ladder.seconds(ladder.size() - 1) / ladder.seconds(rung), error));
      correction_ = std::pow(std::min(error, ruinous_error), 2) / ladder.harm(rung);
      if (error <= goal) {
        best.emplace(Trial{rung, std::move(model), error});
        high = rung;
      } else {
        low = rung + 1;
      }
    }
    return best;
  }

  PrecisionPlan verified(const Ladder& ladder, std::size_t rung, double error) const {
    PrecisionPlan plan = plan_at(ladder, rung);
    plan.error = error;
    plan.outcome = fmt::format(
        "the error is at most {:.2g} on {} samples, of which {} were kept back to verify", error,
        judged_.size() + kept_back_.size(), kept_back_.size());
    tell(plan.outcome);
    return plan;
  }

  PrecisionPlan giving_up(std::string_view why) const {
    PrecisionPlan plan = blank_;
    for (const Layer& layer : layers_)
      plan.layers[layer.key] = {std::string(as_written), std::string(why)};
    plan.error = 0;
    plan.outcome = fmt::format("{}, so it stays as it is written", why);
    tell(plan.outcome);
    return plan;
  }

  const Options& options_;
  std::function<Model(const PrecisionPlan&, const Probe&)> compile_;
  PrecisionPlan blank_;
  std::optional<Model> reference_;
  Samples samples_;
  std::vector<std::size_t> judged_;  // as many of the samples for tuning as there is time for
  std::vector<std::size_t> kept_back_;
  double goal_;
  std::vector<Layer> layers_;
  std::multimap<std::string, std::size_t> by_name_;
  StatisticsReader statistics_;
  std::map<std::string, std::vector<double>> seconds_;       // by format, and then by layer
  std::map<std::string, std::vector<double>> whole_errors_;  // by format, and then as `judged_`
  std::vector<double> harms_;                                // by layer, in its narrowest format
  double correction_ = 1;                                    // from predicted harm to measured
};

}  // namespace

PrecisionPlan choose_precision(const Options& options, const TrialCompiler& compile) {
  std::optional<Search> search;
  try {
    search.emplace(options, compile, true);
  } catch (const InternalError&) {
    throw;
  } catch (const Error& refusal) {
    // The samples may be runs that only the general variant takes.
    try {
      search.emplace(options, compile, false);
    } catch (const Error&) {
      throw Error(refusal.what());
    }
  }
  return search->run();
}

}  // namespace tenon
