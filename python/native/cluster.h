// A cluster that is written in Python.
#pragma once

#include <memory>

#include "bindings.h"
#include "tune/cluster/cluster.h"

namespace tw::python {

/// `object` has the methods of `tilewright._ray.RayCluster`.
std::shared_ptr<Cluster> wrap_cluster(nb::object object);

}  // namespace tw::python
