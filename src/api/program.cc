#include "tilewright/program.h"

#include <strings.h>

#include <tuple>
#include <utility>

#include "api/generics.h"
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
  explicit State(std::shared_ptr<const Source> opened) { open(std::move(opened)); }
  explicit State(const WrittenKernel& kernel, ProtectedFiles read = {})
      : written(std::make_shared<const WrittenKernel>(kernel)), files(std::move(read)) {
    if (!kernel.is_generic()) {
      open(text_source(text.emplace(WrittenKernel(kernel).source()), files));
      return;
    }
    name = kernel.syntax().name.text;
    std::tie(inputs, outputs) = generic_ports(kernel);
  }

  void open(std::shared_ptr<const Source> opened) {
    source = std::move(opened);
    name = source->interface().name;
    for (const Port& port : source->interface().inputs) inputs.push_back(info_of(port));
    for (const Port& port : source->interface().outputs) outputs.push_back(info_of(port));
  }

  std::shared_ptr<const Source> source;  ///< Null as long as it is generic.
  std::shared_ptr<const WrittenKernel> written;
  ProtectedFiles files;
  std::optional<KernelSource> text;
  std::string name;
  std::vector<TensorInfo> inputs;
  std::vector<TensorInfo> outputs;
};

Program Program::parse(std::string text, const std::optional<std::string>& kernel) {
  const CompilerSection section;
  return Program(std::make_shared<State>(WrittenKernel(std::move(text), "<kernel>", kernel)));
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
        WrittenKernel(is_regular ? read_file(file) : bytes, file, kernel), files));
  }
  if (kernel) fail("{}: a model is compiled whole, so no kernel of it can be chosen", file);
  return Program(
      std::make_shared<State>(is_regular ? onnx::load_model(path) : onnx::parse_model(bytes)));
}

const std::string& Program::name() const { return state_->name; }
std::span<const TensorInfo> Program::inputs() const { return state_->inputs; }
std::span<const TensorInfo> Program::outputs() const { return state_->outputs; }

bool Program::is_generic() const { return state_->source == nullptr; }

Program Program::specialize(const Generics& given,
                            const std::map<std::string, TensorView>& inputs) const {
  if (!is_generic() && given.types.empty() && !given.leading_axes) return *this;
  if (state_->written == nullptr) fail("the model '{}' has no open type and no '...'", name());
  const CompilerSection section;
  return Program(
      std::make_shared<State>(specialized(*state_->written, given, inputs), state_->files));
}

std::string Program::text() const {
  if (state_->written == nullptr) fail("'{}' is a model, not a kernel's text", name());
  return Internals::text_of(Internals::settled(*this, "its plain text")).canonical_text();
}

Program Internals::settled(const Program& program, std::string_view purpose) {
  if (!program.is_generic()) return program;
  return program.specialize(defaults_of(*program.state_->written, purpose));
}

const std::shared_ptr<const WrittenKernel>& Internals::written_of(const Program& program) {
  return program.state_->written;
}

Program Internals::program_of(std::shared_ptr<const Source> model) {
  return Program(std::make_shared<Program::State>(std::move(model)));
}

const std::shared_ptr<const Source>& Internals::source_of(const Program& program) {
  if (program.is_generic())
    fail("'{}' is generic; specialize it to its types and leading axes first", program.name());
  return program.state_->source;
}

const KernelSource& Internals::text_of(const Program& program) {
  source_of(program);
  if (const std::optional<KernelSource>& text = program.state_->text) return *text;
  fail(
      "the model '{}' cannot be scheduled by hand; the stage 'fused' gives the text of its kernels",
      program.name());
}

std::string describe_operators() { return onnx::describe_operators(); }

}  // namespace tw
