#include "driver/scheduler.h"

#include <algorithm>
#include <chrono>
#include <cstdio>
#include <utility>

namespace simulator {
namespace {

void pass_overlap(const Task& done, Task& next) {
  if (!next.work.is_programmatic) return;
  next.overlapping.insert(next.overlapping.end(), done.overlapping.begin(), done.overlapping.end());
}

}  // namespace

TaskPointer Scheduler::submit(Work work, const std::vector<TaskPointer>& predecessors) {
  auto task = std::make_shared<Task>(Task{std::move(work)});
  for (const TaskPointer& before : predecessors) {
    if (before == nullptr) continue;
    if (before->is_done) {
      pass_overlap(*before, *task);
    } else {
      before->successors.push_back(task);
      ++task->unmet;
    }
  }
  if (task->unmet == 0) ready_.push_back(task);
  return task;
}

void Scheduler::step() {
  if (ready_.empty()) return;
  // Mostly it keeps to the newest, so that one stream can get far ahead of another.
  if (random_() % 3 == 0) std::swap(ready_[random_() % ready_.size()], ready_.back());
  const TaskPointer task = std::move(ready_.back());
  ready_.pop_back();
  try {
    if (!fault && task->work.launch) run_kernel_(*task, random_);
    if (!fault && task->work.action) task->work.action();
  } catch (const Fault& found) {
    std::fprintf(stderr, "CUDA simulator: %s\n", found.message.c_str());
    fault = found;
  }
  const auto now = std::chrono::steady_clock::now().time_since_epoch();
  task->finished_at = std::chrono::duration<double, std::milli>(now).count();
  task->is_done = true;
  task->work = {};
  std::ranges::shuffle(task->successors, random_);
  for (const TaskPointer& next : std::exchange(task->successors, {})) {
    pass_overlap(*task, *next);
    if (--next->unmet == 0) ready_.push_back(next);
  }
}

void Scheduler::finish(const TaskPointer& task) {
  while (task != nullptr && !task->is_done) step();
}

void Scheduler::finish_all() {
  while (!ready_.empty()) step();
}

}  // namespace simulator
