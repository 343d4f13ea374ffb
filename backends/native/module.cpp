// The Python module. backend.py is its only caller, and has checked shapes, labels and row numbers.

#include <pybind11/numpy.h>
#include <pybind11/pybind11.h>
#include <pybind11/stl.h>

#include <array>
#include <optional>
#include <string>

#include "interface.h"

namespace py = pybind11;
using namespace april;

namespace {

using Floats = py::array_t<float, py::array::c_style>;
using Ints = py::array_t<int32_t, py::array::c_style>;

// Those that this processor and its operating system can run, best first.
std::vector<std::pair<std::string, const Kernels*>> instruction_sets() {
  std::vector<std::pair<std::string, const Kernels*>> sets;
#if defined(__x86_64__)
  if (__builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma") &&
      __builtin_cpu_supports("bmi2")) {
    if (__builtin_cpu_supports("avx512f") && __builtin_cpu_supports("avx512dq") &&
        __builtin_cpu_supports("avx512vl"))
      sets.emplace_back("avx512", &avx512::kernels);
    sets.emplace_back("avx2", &avx2::kernels);
  }
#endif
  sets.emplace_back("baseline", &baseline::kernels);
  return sets;
}

const Kernels& kernels_for(const std::string& name) {
  for (const auto& set : instruction_sets())
    if (set.first == name) return *set.second;
  throw py::value_error("this processor cannot run " + name);
}

// The fields of DenseStack.
using Numbers = std::vector<int>;
using Described = std::tuple<Numbers, Numbers, std::tuple<int, int, int>, bool, Numbers>;

DenseStack stack_of(const Described& described) {
  const auto& [widths, activations, table, is_tied, strata] = described;
  const auto [lookups, ids, width] = table;
  return {widths, activations, {lookups, ids, width}, is_tied, strata};
}

// The tuple keeps its arrays alive.
Rows rows_of(const py::tuple& rows) {
  const auto data = [&](int at) {
    return rows[at].is_none() ? nullptr : rows[at].cast<py::array>().data();
  };
  return {static_cast<const float*>(data(0)),
          rows[1].cast<int64_t>(),
          rows[2].cast<int>(),
          rows[3].cast<int64_t>(),
          static_cast<const int64_t*>(data(4)),
          rows[5].cast<int>(),
          rows[6].cast<int64_t>(),
          static_cast<const int32_t*>(data(8)),
          static_cast<const int64_t*>(data(9))};
}

void run_epoch(FusedEpoch& epoch, Floats parameters, Floats state, bool changed, py::tuple inputs,
               py::array targets, std::optional<Floats> weights, Ints order, py::array steps,
               Floats losses, int threads) {
  const bool has_labels = targets.ndim() == 1;
  const Stretch stretch = {parameters.mutable_data(),
                           state.mutable_data(),
                           changed,
                           rows_of(inputs),
                           has_labels ? static_cast<const int32_t*>(targets.data()) : nullptr,
                           has_labels ? nullptr : static_cast<const float*>(targets.data()),
                           weights ? weights->data() : nullptr,
                           order.data(),
                           order.size(),
                           steps.data(),
                           losses.mutable_data(),
                           threads};
  const py::gil_scoped_release unlocked;
  epoch.run(stretch);
}

void run_forward(const FusedForward& forward, py::tuple inputs, Floats outputs, int threads) {
  const Rows rows = rows_of(inputs);
  float* results = outputs.mutable_data();
  const py::gil_scoped_release unlocked;
  forward.run(rows, results, threads);
}

void normalize(const std::string& instruction_set, Floats features, Floats table, Floats bias,
               Floats log_totals, Ints likeliest, int threads) {
  const Kernels& kernels = kernels_for(instruction_set);
  const Normalization job = {features.data(),
                             table.data(),
                             bias.data(),
                             features.shape(0),
                             int(table.shape(0)),
                             int(table.shape(1)),
                             log_totals.mutable_data(),
                             likeliest.mutable_data()};
  const py::gil_scoped_release unlocked;
  kernels.normalize(job, threads);
}

void distort(const std::string& instruction_set, py::array warp, py::tuple inputs, Ints order,
             Floats out, py::array step, int threads) {
  const Kernels& kernels = kernels_for(instruction_set);
  const Distorting job = {warp.data(),  rows_of(inputs),    order.data(),
                          order.size(), out.mutable_data(), step.data()};
  const py::gil_scoped_release unlocked;
  kernels.distort(job, threads);
}

void run_scan(FusedRecurrence& recurrence, std::array<Floats, 4> weights, Floats x, Floats lengths,
              Floats y) {
  const float* const from[] = {weights[0].data(), weights[1].data(), weights[2].data(),
                               weights[3].data()};
  float* results = y.mutable_data();
  const py::gil_scoped_release unlocked;
  recurrence.forward(from, x.data(), lengths.data(), int(y.shape(0)), results);
}

void run_scan_back(FusedRecurrence& recurrence, Floats dy, std::array<Floats, 4> gradients) {
  float* const to[] = {gradients[0].mutable_data(), gradients[1].mutable_data(),
                       gradients[2].mutable_data(), gradients[3].mutable_data()};
  const py::gil_scoped_release unlocked;
  recurrence.backward(dy.data(), to);
}

void find_input_gradient(FusedRecurrence& recurrence, Floats dx) {
  float* results = dx.mutable_data();
  const py::gil_scoped_release unlocked;
  recurrence.input_gradient(results);
}

}  // namespace

PYBIND11_MODULE(_kernels, module) {
  module.def("instruction_sets", [] {
    std::vector<std::string> names;
    for (const auto& set : instruction_sets()) names.push_back(set.first);
    return names;
  });

  module.def("normalize", normalize);
  module.def("distort", distort);

  py::class_<FusedEpoch>(module, "Epoch")
      .def(py::init([](const std::string& instruction_set, const Described& stack, int loss,
                       int rule, int bunch_size, std::vector<float> dropout, float input_noise,
                       float loss_parameter, int threads) {
        return kernels_for(instruction_set)
            .make_epoch({stack_of(stack), loss, rule, bunch_size, dropout, input_noise,
                         loss_parameter, threads});
      }))
      .def("run", run_epoch);

  py::class_<FusedForward>(module, "Forward")
      .def(py::init([](const std::string& instruction_set, const Described& stack,
                       Floats parameters) {
             return kernels_for(instruction_set).make_forward(stack_of(stack), parameters.data());
           }),
           py::keep_alive<1, 4>())
      .def("run", run_forward);

  py::class_<FusedRecurrence>(module, "Recurrence")
      .def(py::init([](const std::string& instruction_set, int kind, int channels, int units,
                       int steps, bool is_inner, int rows, bool trains, int workers) {
        return kernels_for(instruction_set)
            .make_recurrence({kind, channels, units, steps, is_inner, rows, trains, workers});
      }))
      .def("forward", run_scan)
      .def("backward", run_scan_back)
      .def("input_gradient", find_input_gradient);
}
