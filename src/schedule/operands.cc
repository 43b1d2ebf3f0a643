#include "schedule/operands.h"

#include "schedule/editor.h"
#include "support/lists.h"

namespace tw {
namespace {

Buffer one_of(const Site* stage, const std::vector<Buffer>& buffers, const BufferIndex& which,
              std::string_view verb) {
  std::vector<std::string> listing;
  for (int64_t i = 0; i < std::ssize(buffers); ++i) {
    if (which == BufferIndex(i) || which == BufferIndex(buffers[i]->name)) return buffers[i];
    listing.push_back(fmt::format("{} '{}'", i, buffers[i]->name));
  }
  refuse(stage, "'{}' {} no such tensor; it {} {}", stage->name(), verb, verb,
         listing.empty() ? "none" : joined(listing));
}

}  // namespace

Buffer read_buffer(const Site* stage, const BufferIndex& which) {
  return one_of(stage, sources_of(*stage->block), which, "reads");
}

Buffer written_buffer(const Site* stage, const BufferIndex& which) {
  return one_of(stage, {target_of(*stage->block)}, which, "writes");
}

Buffer picked_buffer(const Site* stage, const BufferPick& which) {
  if (const auto* name = std::get_if<std::string>(&which)) {
    return *name == target_of(*stage->block)->name ? target_of(*stage->block)
                                                   : read_buffer(stage, *name);
  }
  const auto& pair = std::get<std::vector<BufferIndex>>(which);
  if (pair.size() == 2 && pair[0] == BufferIndex("read")) return read_buffer(stage, pair[1]);
  if (pair.size() == 2 && pair[0] == BufferIndex("write")) return written_buffer(stage, pair[1]);
  refuse(stage, R"(name a tensor, or give ("read", position) or ("write", 0))");
}

Scope scope_named(const std::string& name, const Target& target) {
  if (name == "global") return Scope::global;
  if (name == "local") return Scope::local;
  if (!target.gpu)
    refuse(nullptr, "there is no scope '{}' on a CPU; use 'global' or 'local'", name);
  if (name == "shared") return Scope::shared;
  if (name == "warp" && target.gpu->has_tensor_cores()) return Scope::warp;
  refuse(nullptr, "there is no scope '{}' on this GPU; use 'global', {}", name,
         target.gpu->has_tensor_cores() ? "'shared', 'local' or 'warp'" : "'shared' or 'local'");
}

}  // namespace tw
