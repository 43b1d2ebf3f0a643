#include "tilewright/program.h"

#include <strings.h>

#include <variant>

#include "api/internals.h"
#include "api/model_job.h"
#include "runtime/safe_points.h"
#include "support/files.h"
#include "support/lists.h"

namespace tw {
namespace {

constexpr size_t kBytesThatTellKind = size_t{1} << 16;

/// The name decides only for a file that is neither, and so which of the two it is refused as.
bool is_model(std::string_view start, const std::filesystem::path& path) {
  if (onnx::begins_like_model(start)) return true;
  return start.find("kernel ") == std::string_view::npos &&
         strcasecmp(path.extension().c_str(), ".onnx") == 0;
}

}  // namespace

struct Program::State {
  explicit State(const KernelSource& source) : parsed(source), name(source.signature().name) {
    for (const Param& param : source.signature().params) {
      (param.role == ParamRole::output ? outputs : inputs).push_back(info_of(param));
    }
  }

  explicit State(const onnx::Model& model)
      : parsed(model),
        name(model.name()),
        inputs(infos_of(model.inputs())),
        outputs(infos_of(model.outputs())),
        files(model.files()) {}

  std::variant<KernelSource, onnx::Model> parsed;
  std::string name;
  std::vector<TensorInfo> inputs;
  std::vector<TensorInfo> outputs;
  ProtectedFiles files;
};

Program Program::parse(std::string text, const std::optional<std::string>& kernel) {
  const CompilerSection section;
  return Program(std::make_shared<State>(KernelSource::parse(std::move(text), "<kernel>", kernel)));
}

Program Program::parse_onnx(std::string_view bytes) {
  const CompilerSection section;
  return Program(std::make_shared<State>(onnx::Model::parse(bytes)));
}

Program Program::load(const std::filesystem::path& path, const std::optional<std::string>& kernel) {
  const CompilerSection section;
  const std::string file = path.string();
  // A pipe can be read only once.
  std::error_code ignored;
  const bool is_regular = std::filesystem::is_regular_file(path, ignored);
  const std::string bytes = is_regular ? start_of_file(path, kBytesThatTellKind) : read_file(file);
  if (!is_model(bytes, path)) {
    auto state = std::make_shared<State>(
        KernelSource::parse(is_regular ? read_file(file) : bytes, file, kernel));
    state->files.add(path, "the kernel's text");
    return Program(std::move(state));
  }
  if (kernel) fail("{}: a model is compiled whole, so no kernel of it can be chosen", file);
  return Program(
      std::make_shared<State>(is_regular ? onnx::Model::load(path) : onnx::Model::parse(bytes)));
}

const std::string& Program::name() const { return state_->name; }
std::span<const TensorInfo> Program::inputs() const { return state_->inputs; }
std::span<const TensorInfo> Program::outputs() const { return state_->outputs; }

const KernelSource& Internals::source_of(const Program& program) {
  if (const auto* source = std::get_if<KernelSource>(&program.state_->parsed)) return *source;
  fail(
      "the model '{}' cannot be scheduled by hand; the stage 'fused' gives the text of its kernels",
      program.name());
}

const ProtectedFiles& Internals::files_of(const Program& program) { return program.state_->files; }

const onnx::Model* Internals::model_of(const Program& program) {
  return std::get_if<onnx::Model>(&program.state_->parsed);
}

}  // namespace tw
