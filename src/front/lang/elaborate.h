// Checked syntax to a program: every literal gets its type, and every conversion a node.
#pragma once

#include <map>
#include <memory>
#include <string>

#include "front/lang/syntax.h"
#include "program/origins.h"
#include "program/program.h"

namespace tw::lang {

/// `origins` has the kernel's text, and is told where each part of the program stands.
program::Program elaborate(const KernelSyntax& kernel, std::shared_ptr<program::Origins> origins);

/// One definition of the language, without its semicolon, that is added to a program. It names
/// the program's sizes, `tensors`, and its own tensor as "self". Without `old` it is just the right
/// side, over the indices "i0", "i1", ...; with it, a scatter into that tensor's new value.
program::Op parse_op(std::string_view text, const program::Program& program,
                     const std::map<std::string, Buffer>& tensors, const Buffer& self,
                     const Buffer& old = {});

}  // namespace tw::lang
