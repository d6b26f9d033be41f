#include "runtime/c_api.h"

#include <deque>

#include "runtime/c_views.h"
#include "runtime/ports.h"
#include "runtime/turn.h"
#include "support/error.h"
#include "support/text.h"
#include "tenon/support/dtype.h"

// NOLINTBEGIN(readability-identifier-naming)
struct tenon_model {
  tenon::Model model;
  std::deque<std::vector<int64_t>> shapes;
  std::vector<tenon_tensor> inputs;
  std::vector<tenon_tensor> outputs;
};

struct tenon_session {
  tenon::Session session;
  int gpu;
  tenon::CViews inputs = {};
  tenon::CViews out = {};
  std::atomic<bool> is_busy = false;  // for those two
};

struct tenon_results {
  tenon::Outputs outputs;
  std::vector<tenon_tensor> tensors;
};
// NOLINTEND(readability-identifier-naming)

namespace tenon {
namespace {

std::vector<tenon_tensor> describe(const std::vector<TensorInfo>& ports, tenon_model& owner) {
  std::vector<tenon_tensor> tensors;
  for (const TensorInfo& port : ports) {
    std::vector<int64_t>& shape = owner.shapes.emplace_back(sizes_of(port, -1));
    shape.reserve(1);  // so that a scalar's is not null
    tensors.push_back({port.name.c_str(), static_cast<int>(port.dtype), shape.size(),
                       port.has_rank ? shape.data() : nullptr});
  }
  return tensors;
}

template <class Runner>
void run(Runner& runner, tenon_tensors inputs, tenon_tensors out, tenon_results** handle,
         Location location = {}) {
  Views input_views;
  Views out_views;
  try {
    required(handle, "the place for the results") = nullptr;
    input_views = CViews().of(inputs, location);
    out_views = CViews().of(out, location);
    if (!location.is_host() && input_views.empty() && out_views.empty())
      fail("a run on the GPU's memory needs an input, or a tensor in `out`");
  } catch (const std::exception& error) {
    runner.refuse_run(error.what());
  }
  auto results = std::make_unique<tenon_results>(runner.run(input_views, out_views));
  for (const Output& output : results->outputs) {
    const Tensor& tensor = output.tensor();
    if (tensor.dtype() == DType::String) fail("output {} holds strings", quote(output.name));
    results->tensors.push_back({output.name.c_str(), static_cast<int>(tensor.dtype()),
                                tensor.shape().size(), tensor.shape().data(), tensor.data()});
  }
  *handle = results.release();
}

struct GraphInSession {
  Session& session;
  const char* name;

  Outputs run(const Views& inputs, const Views& out) const {
    return session.run(inputs, out, {.graph = required_text(name, "the graph's name")});
  }
  [[noreturn]] void refuse_run(const std::string& reason) const { session.refuse_run(reason); }
};

/// For an input or output of any rank.
constexpr std::size_t usual_rank = 8;

void make_session(const tenon_model* handle, const SessionOptions& options, tenon_session** place) {
  required(place, "the place for the session") = nullptr;
  const Model& model = required(handle, "the model").model;
  auto made = std::make_unique<tenon_session>(model.session(options), tenon_model_gpu(handle));
  const auto expect = [](CViews& views, const std::vector<TensorInfo>& ports) {
    for (const TensorInfo& port : ports)
      views.expect(port.name, port.has_rank ? port.shape.size() : usual_rank);
  };
  for (const std::string& name : model.graphs()) {
    const Model graph = model.graph(name);
    expect(made->inputs, graph.inputs());
    expect(made->out, graph.outputs());
  }
  *place = made.release();
}

void run_in_arena(tenon_session& handle, const char* graph, tenon_tensors inputs, tenon_tensors out,
                  std::byte* arena, std::size_t arena_bytes) {
  const Turn turn(handle.is_busy, "a session serves one thread at a time");
  RunOptions options;
  if (graph != nullptr) options.graph = graph;
  const Views* input_views = nullptr;
  const Views* out_views = nullptr;
  try {
    options.arena = {arena, required_array(arena, arena_bytes, "the arena").size()};
    input_views = &handle.inputs.of(inputs);
    out_views = &handle.out.of(out);
  } catch (const std::exception& error) {
    handle.session.refuse_run(error.what());
  }
  handle.session.run_into(*input_views, *out_views, options);
}

tenon_tensors listed(const std::vector<tenon_tensor>& tensors) {
  return {tensors.data(), tensors.size()};
}

}  // namespace

tenon_error* out_of_memory() {
  static tenon_error error{"out of memory"};
  return &error;
}

tenon_error* make_handle(tenon_model** handle, const std::function<Model()>& make) {
  return guarded([&] {
    required(handle, "the place for the model") = nullptr;
    auto made = std::make_unique<tenon_model>(make());
    made->inputs = describe(made->model.inputs(), *made);
    made->outputs = describe(made->model.outputs(), *made);
    *handle = made.release();
  });
}

const char* required_text(const char* text, std::string_view what) { return &required(text, what); }

}  // namespace tenon

using namespace tenon;

const char* tenon_error_message(const tenon_error* error) { return error->message.c_str(); }

void tenon_error_free(tenon_error* error) {
  if (error != out_of_memory()) delete error;
}

tenon_error* tenon_load(const char* path, int threads, tenon_model** model) {
  return make_handle(model, [&] { return load(required_text(path, "the path"), threads); });
}

tenon_error* tenon_load_bytes(const void* bytes, size_t count, int threads, tenon_model** model) {
  return make_handle(model, [&] {
    return load(required_array(static_cast<const std::byte*>(bytes), count, "the file"), threads);
  });
}

tenon_error* tenon_save(const tenon_model* model, const char* path) {
  return guarded([&] { required(model, "the model").model.save(required_text(path, "the path")); });
}

tenon_error* tenon_model_graph(const tenon_model* model, const char* name, tenon_model** graph) {
  return make_handle(graph, [&] {
    return required(model, "the model").model.graph(required_text(name, "the name"));
  });
}

tenon_error* tenon_model_with_weights(const tenon_model* model, tenon_tensors weights,
                                      tenon_model** changed) {
  return make_handle(changed, [&] {
    return required(model, "the model").model.with_weights(CViews().of(weights));
  });
}

void tenon_model_free(tenon_model* model) { delete model; }
tenon_tensors tenon_model_inputs(const tenon_model* model) { return listed(model->inputs); }
tenon_tensors tenon_model_outputs(const tenon_model* model) { return listed(model->outputs); }
const char* tenon_model_report(const tenon_model* model) { return model->model.report().c_str(); }

int tenon_model_gpu(const tenon_model* model) {
  const Location location = model->model.location();
  return location.is_host() ? -1 : location.ordinal;
}

tenon_error* tenon_memory_needed(const tenon_model* model, tenon_tensors shapes,
                                 tenon_memory* memory) {
  return guarded([&] {
    InputShapes by_name;
    CViews views;
    for (const auto& [name, view] : views.of(shapes))
      by_name[name] = std::get<TensorView>(view).shape;
    const MemoryNeeded needed = required(model, "the model").model.memory_needed(by_name);
    required(memory, "the place for the figures") = {needed.arena_bytes, needed.output_bytes,
                                                     needed.state_bytes, needed.pinned_bytes,
                                                     needed.depends_on_data ? 1 : 0};
  });
}

tenon_error* tenon_run(const tenon_model* model, tenon_tensors inputs, tenon_tensors out,
                       tenon_results** results) {
  return guarded([&] { run(required(model, "the model").model, inputs, out, results); });
}

tenon_tensors tenon_results_tensors(const tenon_results* results) {
  return listed(results->tensors);
}

void tenon_results_free(tenon_results* results) { delete results; }

tenon_error* tenon_session_new(const tenon_model* model, tenon_session** session) {
  return guarded([&] { make_session(model, {}, session); });
}

tenon_error* tenon_session_new_limited(const tenon_model* model, int64_t memory_limit,
                                       tenon_session** session) {
  return guarded([&] { make_session(model, {.memory_limit = memory_limit}, session); });
}

tenon_error* tenon_session_run_in_arena(tenon_session* session, const char* graph,
                                        tenon_tensors inputs, tenon_tensors out, void* arena,
                                        size_t arena_bytes) {
  return guarded([&] {
    run_in_arena(required(session, "the session"), graph, inputs, out,
                 static_cast<std::byte*>(arena), arena_bytes);
  });
}

tenon_error* tenon_session_run(tenon_session* session, tenon_tensors inputs, tenon_tensors out,
                               tenon_results** results) {
  return guarded([&] { run(required(session, "the session").session, inputs, out, results); });
}

tenon_error* tenon_session_run_graph(tenon_session* session, const char* graph,
                                     tenon_tensors inputs, tenon_tensors out,
                                     tenon_results** results) {
  return guarded([&] {
    const GraphInSession runner{required(session, "the session").session, graph};
    run(runner, inputs, out, results);
  });
}

tenon_error* tenon_session_run_on_gpu(tenon_session* session, tenon_tensors inputs,
                                      tenon_tensors out, void* stream, tenon_results** results) {
  return guarded([&] {
    required(session, "the session").session.set_stream(reinterpret_cast<std::uintptr_t>(stream));
    run(session->session, inputs, out, results, {Location::Kind::Cuda, std::max(session->gpu, 0)});
  });
}

tenon_error* tenon_session_truncate(tenon_session* session, int64_t length) {
  return guarded([&] { required(session, "the session").session.truncate(length); });
}

tenon_error* tenon_session_reset(tenon_session* session) {
  return guarded([&] { required(session, "the session").session.reset(); });
}

tenon_error* tenon_session_save_state(const tenon_session* session, const char* path) {
  return guarded([&] {
    required(session, "the session").session.save_state(required_text(path, "the path"));
  });
}

tenon_error* tenon_session_restore_state(tenon_session* session, const char* path) {
  return guarded([&] {
    required(session, "the session").session.restore_state(required_text(path, "the path"));
  });
}

void tenon_session_free(tenon_session* session) { delete session; }
