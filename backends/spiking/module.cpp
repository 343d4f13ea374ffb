// The Python module. native.py is its only caller, and keeps the job's arrays alive.

#include <pybind11/pybind11.h>

#include <string>

#include "simulate.h"

namespace py = pybind11;
using namespace april::spiking;

PYBIND11_MODULE(_simulate, module) {
  module.def("run", [](const std::string& packed, int threads) {
    Job job;
    if (packed.size() != sizeof job) throw py::value_error("job.py and job.h disagree");
    std::memcpy(&job, packed.data(), sizeof job);
    const py::gil_scoped_release unlocked;
    return Simulation(job, threads).run();
  });
}
