#include "compiler/precision/ladder.h"

#include <algorithm>
#include <span>

namespace tenon {
namespace {

/// The harm that a step from `a` to `b` removes in each second that it costs.
double merit(const Effect& a, const Effect& b) {
  return (a.harm - b.harm) / (b.seconds - a.seconds);
}

/// The lower convex hull of harm over time, along which the merit falls.
std::vector<Effect> worth_having(std::vector<Effect> effects) {
  std::ranges::sort(effects, {}, [](const Effect& e) { return std::pair(e.seconds, e.harm); });
  std::vector<Effect> hull;
  for (const Effect& next : effects) {
    if (!hull.empty() && next.harm >= hull.back().harm) continue;
    while (hull.size() > 1 && merit(hull.end()[-2], hull.back()) <= merit(hull.back(), next))
      hull.pop_back();
    hull.push_back(next);
  }
  return hull;
}

}  // namespace

Ladder::Ladder(std::vector<std::vector<Effect>> effects) : effects_(std::move(effects)), rungs_(1) {
  for (std::size_t layer = 0; layer < effects_.size(); ++layer) {
    effects_[layer] = worth_having(effects_[layer]);
    rungs_[0].seconds += effects_[layer][0].seconds;
    for (std::size_t i = 1; i < effects_[layer].size(); ++i) rungs_.push_back({layer, i, 0, 0});
  }
  const auto from = [&](const Rung& rung) { return effects_[rung.layer][rung.effect - 1]; };
  const auto to = [&](const Rung& rung) { return effects_[rung.layer][rung.effect]; };
  std::ranges::stable_sort(std::span(rungs_).subspan(1), std::greater(),
                           [&](const Rung& rung) { return merit(from(rung), to(rung)); });
  for (std::size_t i = 1; i < size(); ++i)
    rungs_[i].seconds = rungs_[i - 1].seconds + to(rungs_[i]).seconds - from(rungs_[i]).seconds;
  // From the top, so that no small harm is the difference of large ones.
  for (std::size_t i = size() - 1; i > 0; --i)
    rungs_[i - 1].harm = rungs_[i].harm + from(rungs_[i]).harm - to(rungs_[i]).harm;
}

std::vector<Effect> Ladder::choices(std::size_t rung) const {
  std::vector<Effect> chosen;
  chosen.reserve(effects_.size());
  for (const std::vector<Effect>& own : effects_) chosen.push_back(own[0]);
  for (const Rung& step : std::span(rungs_).subspan(1, rung))
    chosen[step.layer] = effects_[step.layer][step.effect];
  return chosen;
}

}  // namespace tenon
