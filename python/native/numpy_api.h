// NumPy's C API. This folder is compiled as one unit, whose table of functions module.cc fills in.
#pragma once

#include <nanobind/nanobind.h>

#define NPY_NO_DEPRECATED_API NPY_1_7_API_VERSION
#include <numpy/arrayobject.h>
