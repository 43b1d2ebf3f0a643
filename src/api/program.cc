#include "tilewright/program.h"

#include <strings.h>

#include <utility>

#include "api/internals.h"
#include "api/signature.h"
#include "front/lang/text_source.h"
#include "front/onnx/model.h"
#include "front/onnx/operator.h"
#include "runtime/safe_points.h"
#include "support/files.h"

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
  explicit State(std::shared_ptr<const Source> opened, std::optional<KernelSource> text = {})
      : source(std::move(opened)), text(std::move(text)) {
    for (const Port& port : source->interface().inputs) inputs.push_back(info_of(port));
    for (const Port& port : source->interface().outputs) outputs.push_back(info_of(port));
  }
  explicit State(const KernelSource& text, ProtectedFiles files = {})
      : State(text_source(text, std::move(files)), text) {}

  std::shared_ptr<const Source> source;
  std::optional<KernelSource> text;
  std::vector<TensorInfo> inputs;
  std::vector<TensorInfo> outputs;
};

Program Program::parse(std::string text, const std::optional<std::string>& kernel) {
  const CompilerSection section;
  return Program(std::make_shared<State>(KernelSource::parse(std::move(text), "<kernel>", kernel)));
}

Program Program::parse_onnx(std::string_view bytes) {
  const CompilerSection section;
  return Program(std::make_shared<State>(onnx::parse_model(bytes)));
}

Program Program::load(const std::filesystem::path& path, const std::optional<std::string>& kernel) {
  const CompilerSection section;
  const std::string file = path.string();
  // A pipe can be read only once.
  std::error_code ignored;
  const bool is_regular = std::filesystem::is_regular_file(path, ignored);
  const std::string bytes = is_regular ? start_of_file(path, kBytesThatTellKind) : read_file(file);
  if (!is_model(bytes, path)) {
    ProtectedFiles files;
    files.add(path, "the kernel's text");
    return Program(std::make_shared<State>(
        KernelSource::parse(is_regular ? read_file(file) : bytes, file, kernel), files));
  }
  if (kernel) fail("{}: a model is compiled whole, so no kernel of it can be chosen", file);
  return Program(
      std::make_shared<State>(is_regular ? onnx::load_model(path) : onnx::parse_model(bytes)));
}

const std::string& Program::name() const { return state_->source->interface().name; }
std::span<const TensorInfo> Program::inputs() const { return state_->inputs; }
std::span<const TensorInfo> Program::outputs() const { return state_->outputs; }

const std::shared_ptr<const Source>& Internals::source_of(const Program& program) {
  return program.state_->source;
}

const KernelSource& Internals::text_of(const Program& program) {
  if (const std::optional<KernelSource>& text = program.state_->text) return *text;
  fail(
      "the model '{}' cannot be scheduled by hand; the stage 'fused' gives the text of its kernels",
      program.name());
}

std::string describe_operators() { return onnx::describe_operators(); }

}  // namespace tw
