#include "generation.h"

#include <nanobind/stl/map.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/shared_ptr.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

#include <array>

#include "arrays.h"
#include "calls.h"
#include "tenon/generation.h"

namespace tenon {
namespace {

/// The GIL guards it.
std::vector<std::weak_ptr<Engine>> engines;

/// No step may be under way while `exit` destroys static objects.
void close_engines() {
  for (const std::weak_ptr<Engine>& entry : engines) {
    if (const std::shared_ptr<Engine> engine = entry.lock()) engine->close();
  }
}

std::shared_ptr<Engine> make_engine(const Model& model, const std::vector<nb::bytes>& pieces,
                                    std::vector<Token> end_tokens, const EngineOptions& options) {
  Vocabulary vocabulary{{}, std::move(end_tokens)};
  for (const nb::bytes& piece : pieces) vocabulary.pieces.push_back(text_in(piece));
  auto engine = std::make_shared<Engine>(model, std::move(vocabulary), options);
  std::erase_if(engines, [](const auto& entry) { return entry.expired(); });
  engines.push_back(engine);
  return engine;
}

nb::dict statistics_of(const Engine& engine) {
  const EngineStatistics statistics = engine.statistics();
  nb::dict figures;
  figures["running"] = statistics.running;
  figures["waiting"] = statistics.waiting;
  figures["pages"] = statistics.pages;
  figures["used_pages"] = statistics.used_pages;
  figures["kept_pages"] = statistics.kept_pages;
  figures["finished_requests"] = statistics.finished_requests;
  figures["steps"] = statistics.steps;
  figures["prompt_tokens"] = statistics.prompt_tokens;
  figures["reused_tokens"] = statistics.reused_tokens;
  figures["generated_tokens"] = statistics.generated_tokens;
  return figures;
}

nb::object finish_of(const GenerationEvent& event) {
  constexpr std::array names{"stop", "length", "cancelled", "error"};
  return event.finish ? to_str(names.at(static_cast<int>(*event.finish))) : nb::none();
}

void set_seed(GenerationOptions& options, const std::optional<nb::int_>& seed) {
  options.seed = seed ? std::optional(PyLong_AsUnsignedLongLongMask(seed->ptr())) : std::nullopt;
}

void bind_options(nb::module_& module) {
  const auto or_none = nb::for_setter(nb::arg("value").none());
  nb::class_<EngineOptions>(module, "EngineOptions")
      .def(nb::init())
      .def_rw("cache_bytes", &EngineOptions::cache_bytes, or_none)
      .def_rw("context", &EngineOptions::context, or_none)
      .def_rw("max_running", &EngineOptions::max_running)
      .def_rw("max_waiting", &EngineOptions::max_waiting)
      .def_rw("step_rows", &EngineOptions::step_rows)
      .def_rw("shared_step_rows", &EngineOptions::shared_step_rows)
      .def_rw("reuse_prefixes", &EngineOptions::reuse_prefixes)
      .def_rw("kept_tokens", &EngineOptions::kept_tokens);

  nb::class_<GenerationOptions>(module, "GenerationOptions")
      .def(nb::init())
      .def_rw("max_tokens", &GenerationOptions::max_tokens, or_none)
      .def_rw("temperature", &GenerationOptions::temperature)
      .def_rw("top_k", &GenerationOptions::top_k)
      .def_rw("top_p", &GenerationOptions::top_p)
      .def_rw("presence_penalty", &GenerationOptions::presence_penalty)
      .def_rw("frequency_penalty", &GenerationOptions::frequency_penalty)
      .def_rw("repetition_penalty", &GenerationOptions::repetition_penalty)
      .def_rw("logit_bias", &GenerationOptions::logit_bias)
      .def_prop_rw(
          "seed", [](const GenerationOptions& options) { return options.seed; }, set_seed, or_none)
      .def_rw("stop", &GenerationOptions::stop)
      .def_rw("ignore_eos", &GenerationOptions::ignore_eos)
      .def_rw("drop_leading_space", &GenerationOptions::drop_leading_space);
}

void bind_requests(nb::module_& module) {
  nb::class_<GenerationEvent>(module, "GenerationEvent")
      .def_ro("token", &GenerationEvent::token)
      .def_ro("text", &GenerationEvent::text)
      .def_prop_ro("finish", finish_of)
      .def_prop_ro("error", [](const GenerationEvent& event) { return to_str(event.error); })
      .def_ro("prompt_tokens", &GenerationEvent::prompt_tokens)
      .def_ro("reused_tokens", &GenerationEvent::reused_tokens)
      .def_ro("generated_tokens", &GenerationEvent::generated_tokens);

  nb::class_<Generation>(module, "Generation")
      .def("take", &Generation::take)
      .def("wait", [](Generation& request) { return without_gil([&] { return request.wait(); }); })
      .def("wait_for_all",
           [](Generation& request) { return without_gil([&] { return request.wait_for_all(); }); })
      .def("fileno", &Generation::descriptor)
      .def("cancel", &Generation::cancel);
}

}  // namespace

void bind_generation(nb::module_& module) {
  const nb::exception<QueueFull> queue_full(module, "QueueFull", module.attr("Error"));
  const nb::exception<RequestTooLong> too_long(module, "RequestTooLong", module.attr("Error"));
  bind_options(module);
  bind_requests(module);
  nb::class_<Engine>(module, "Engine")
      .def(nb::new_(&make_engine))
      .def("submit", &Engine::submit, nb::keep_alive<0, 1>())
      .def("logits",
           [](const Engine& engine, const std::vector<Token>& tokens) {
             return to_numpy(without_gil([&] { return engine.logits(tokens); }));
           })
      .def("context", &Engine::context)
      .def("vocabulary_size", &Engine::vocabulary_size)
      .def("statistics", statistics_of)
      .def("close", [](const Engine& engine) { without_gil([&] { engine.close(); }); });
  Py_AtExit(close_engines);
}

}  // namespace tenon
