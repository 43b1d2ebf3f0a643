// Putting ops that were made in any order into that of a program.
#pragma once

#include "program/program.h"

namespace tw::program {

/// The inputs, and then the ops that an output depends on, each after those that it reads. Those
/// that read one another are made joint.
Program in_order_of_need(const Program& ops);

}  // namespace tw::program
