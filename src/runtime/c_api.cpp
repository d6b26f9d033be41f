#include "runtime/c_api.h"

#include <deque>

#include "runtime/ports.h"
#include "support/error.h"
#include "support/text.h"
#include "tenon/support/dtype.h"

// NOLINTBEGIN(readability-identifier-naming)
struct tenon_error {
  std::string message;
};

struct tenon_model {
  tenon::Model model;
  std::deque<std::vector<int64_t>> shapes;
  std::vector<tenon_tensor> inputs;
  std::vector<tenon_tensor> outputs;
};

struct tenon_session {
  tenon::Session session;
  int gpu;
};

struct tenon_results {
  tenon::Outputs outputs;
  std::vector<tenon_tensor> tensors;
};
// NOLINTEND(readability-identifier-naming)

namespace tenon {
namespace {

/// Made in advance, and never freed.
tenon_error* out_of_memory() {
  static tenon_error error{"out of memory"};
  return &error;
}

template <class Work>
tenon_error* guarded(Work work) {
  try {
    try {
      work();
      return nullptr;
    } catch (const std::runtime_error& error) {
      return new tenon_error{error.what()};
    } catch (const std::bad_alloc&) {
      throw;
    } catch (const std::exception& error) {
      return new tenon_error{InternalError(error.what()).what()};
    }
  } catch (const std::bad_alloc&) {
    return out_of_memory();
  }
}

template <class T>
T& required(T* pointer, std::string_view what) {
  if (pointer == nullptr) fail("{} is NULL", what);
  return *pointer;
}

template <class T>
std::span<const T> required_array(const T* items, std::size_t count, std::string_view what) {
  return {count == 0 ? items : &required(items, what), count};
}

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

Views views_of(tenon_tensors tensors, Location location) {
  Views views;
  for (const tenon_tensor& tensor :
       required_array(tensors.items, tensors.count, "a list of tensors")) {
    const std::string name = required_text(tensor.name, "a tensor's name");
    const std::optional<DType> dtype = dtype_numbered(tensor.dtype);
    if (!dtype || dtype == DType::String || dtype == DType::StringId)
      fail("{}: {} is not the number of a numeric element type", quote(name), tensor.dtype);
    const auto shape = required_array(tensor.shape, tensor.rank, "a tensor's shape");
    const TensorView view{*dtype, {shape.begin(), shape.end()}, tensor.data, {}, true, location};
    if (!views.emplace(name, view).second) fail("{} is given twice", quote(name));
  }
  return views;
}

template <class Runner>
void run(Runner& runner, tenon_tensors inputs, tenon_tensors out, tenon_results** handle,
         Location location = {}) {
  Views input_views;
  Views out_views;
  try {
    required(handle, "the place for the results") = nullptr;
    input_views = views_of(inputs, location);
    out_views = views_of(out, location);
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
    return session.run_graph(required_text(name, "the graph's name"), inputs, out);
  }
  [[noreturn]] void refuse_run(const std::string& reason) const { session.refuse_run(reason); }
};

tenon_tensors listed(const std::vector<tenon_tensor>& tensors) {
  return {tensors.data(), tensors.size()};
}

}  // namespace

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
    return required(model, "the model").model.with_weights(views_of(weights, {}));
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

tenon_error* tenon_run(const tenon_model* model, tenon_tensors inputs, tenon_tensors out,
                       tenon_results** results) {
  return guarded([&] { run(required(model, "the model").model, inputs, out, results); });
}

tenon_tensors tenon_results_tensors(const tenon_results* results) {
  return listed(results->tensors);
}

void tenon_results_free(tenon_results* results) { delete results; }

tenon_error* tenon_session_new(const tenon_model* model, tenon_session** session) {
  return guarded([&] {
    required(session, "the place for the session") = nullptr;
    *session =
        new tenon_session{required(model, "the model").model.session(), tenon_model_gpu(model)};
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
