#include "tilewright/gradient.h"

#include "cli/commands.h"
#include "cli/console.h"

namespace tw::cli {

void print_gradient(const Arguments& args) {
  const std::string text = grad(Program::load(args.file, args.kernel), args.wrt);
  print_result(args.json, {{"text", text}}, text);
}

}  // namespace tw::cli
