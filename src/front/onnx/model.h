// An ONNX model as a `Source`. Its inputs are those that have no initializer.
#pragma once

#include <filesystem>
#include <memory>
#include <string_view>

#include "front/source.h"

namespace tw::onnx {

/// Whether a file that starts so is a serialized `ModelProto` rather than text.
bool begins_like_model(std::string_view start);

/// Reads the file and all its external data. Throws an `Error` if they are damaged, or one that
/// lists every operator, attribute and type that is not supported, each with its node.
std::shared_ptr<const Source> load_model(const std::filesystem::path& path);
/// The same for a model in memory, which can have no external data.
std::shared_ptr<const Source> parse_model(std::string_view bytes);

}  // namespace tw::onnx
