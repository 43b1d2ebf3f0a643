#include "tilewright/program.h"

#include "api/internals.h"
#include "support/files.h"

namespace tw {

struct Program::State {
  explicit State(KernelSource parsed) : source(std::move(parsed)) {
    for (const Param& param : source.signature().params) {
      (param.role == ParamRole::output ? outputs : inputs).push_back(info_of(param));
    }
  }

  KernelSource source;
  std::vector<TensorInfo> inputs;
  std::vector<TensorInfo> outputs;
};

Program Program::parse(std::string text, const std::optional<std::string>& kernel) {
  return Program(std::make_shared<State>(KernelSource::parse(std::move(text), "<kernel>", kernel)));
}

Program Program::load(const std::filesystem::path& path, const std::optional<std::string>& kernel) {
  const std::string file = path.string();
  if (path.extension() == ".onnx") fail("{}: ONNX models are not supported yet", file);
  return Program(std::make_shared<State>(KernelSource::parse(read_file(file), file, kernel)));
}

const std::string& Program::name() const { return state_->source.signature().name; }
std::span<const TensorInfo> Program::inputs() const { return state_->inputs; }
std::span<const TensorInfo> Program::outputs() const { return state_->outputs; }

const KernelSource& Internals::source_of(const Program& program) { return program.state_->source; }

}  // namespace tw
