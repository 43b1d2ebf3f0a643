#include "export/export.h"

#include <array>
#include <optional>

#include "codegen/host.h"
#include "export/c_header.h"
#include "export/embedded.h"
#include "export/library_tables.h"
#include "export/link_process.h"
#include "plan/plan_tables.h"
#include "support/error.h"
#include "support/files.h"
#include "support/integers.h"
#include "support/lists.h"

namespace tw {
namespace {

namespace fs = std::filesystem;

constexpr int64_t kPage = 4096;
constexpr int64_t kCacheLine = 64;
/// Enough for the first comment, whatever the program's name.
constexpr size_t kHeaderStart = 1 << 16;

/// "gemm" for "out/libgemm.so".
std::string library_name(const fs::path& path) {
  const std::string stem = path.stem().string();
  return stem.starts_with("lib") && stem != "lib" ? stem.substr(3) : stem;
}

/// The objects of an export: the runtime, each variant's code, the constants, and the tables that
/// point to all those.
///
/// Every global symbol of ours gets the library's prefix, so that any number of exports, from any
/// releases, can be linked into one program.
class Contents {
 public:
  Contents(const LoadedPlan& loaded, Architecture architecture, std::string prefix)
      : architecture_(architecture),
        prefix_(std::move(prefix)),
        library_(tabulate_library(loaded.plan(), tables_)),
        described_(tabulate(loaded.plan(), tables_)) {
    tables_.point(library_.plan, static_cast<const tw_plan*>(described_.plan));
    add_runtime(loaded.plan());
    add_code();
    add_constants(loaded);
    members_.push_back({"tables.o", data_object(architecture_, tables_.data(hidden("tw_tables")))});
    members_.push_back({"constants.o", hollow_object(architecture_, constants_)});
  }

  /// The last is hollow.
  const std::vector<ArchiveMember>& members() const { return members_; }
  /// They point into the plan.
  const ObjectData& constants() const { return constants_; }
  bool uses_libm() const { return uses_libm_; }

 private:
  /// No C program can spell it.
  std::string hidden(std::string_view symbol) const {
    return fmt::format("{}.{}", prefix_, symbol);
  }

  void add_runtime(const Plan& plan) {
    // The library shows just what its header declares.
    const std::string declared = c_header(plan, kUnnamedPrefix);
    const auto rename = [&](const std::string& symbol) {
      if (symbol.starts_with(kUnnamedPrefix)) {
        const bool is_declared = declared.find(" " + symbol + "(") != std::string::npos;
        return is_declared ? prefix_ + symbol.substr(kUnnamedPrefix.size()) : "";
      }
      return symbol.starts_with("tw_") ? hidden(symbol) : symbol;
    };
    members_.push_back(
        {"runtime.o", rename_symbols(embedded_runtime(architecture_).object, rename)});
    tables_.refer(described_.plan->backend,
                  hidden(plan.target.gpu ? "tw_gpu_backend" : "tw_cpu_backend"));
  }

  void add_code() {
    for (size_t i = 0; i < described_.variants.size(); ++i) {
      const auto rename = [&](const std::string& symbol) {
        if (symbol == "tw_prepare" || symbol == "tw_run") {
          return hidden(fmt::format("{}.{}", symbol, i));
        }
        if (symbol.starts_with("tw_")) return hidden(symbol);
        uses_libm_ |= !symbol.starts_with("mem");
        return symbol;
      };
      members_.push_back(
          {fmt::format("code{}.o", i), rename_symbols(described_.code[i]->bytes, rename)});
      tables_.refer(described_.variants[i].prepare, rename("tw_prepare"));
      tables_.refer(described_.variants[i].run, rename("tw_run"));
    }
  }

  /// They are used where the loader maps them. Where the plan could not be packed in host memory,
  /// none has been let go, and the library packs them when it is loaded.
  void add_constants(const LoadedPlan& loaded) {
    ObjectData& data = constants_ = {.symbol = hidden("constants"), .alignment = kPage};
    const auto add = [&](const void*& field, const std::byte* start, size_t bytes) {
      tables_.refer(field, data.symbol, data.bytes);
      data.pieces.push_back({data.bytes, {reinterpret_cast<const char*>(start), bytes}});
      data.bytes = round_up(data.bytes + static_cast<int64_t>(bytes), kCacheLine);
    };
    if (const auto packed = loaded.packed()) {
      add(described_.plan->packed, packed->data(), packed->size());
    }
    for (size_t i = 0; const Tensor& constant : loaded.plan().constants) {
      add(described_.constants[i++].data, constant.data(), constant.bytes());
    }
  }

  Architecture architecture_;
  std::string prefix_;
  Tables tables_;
  tw_library& library_;
  PlanTables described_;
  std::vector<ArchiveMember> members_;
  ObjectData constants_;
  bool uses_libm_ = false;
};

std::string link_contents(const Contents& contents, Architecture architecture, bool is_shared) {
  std::vector<std::string> files = {write_archive(contents.members())};
  if (!is_shared) return link_files({"--relocatable", "--whole-archive"}, std::move(files));

  const EmbeddedRuntime runtime = embedded_runtime(architecture);
  if (contents.uses_libm()) files.emplace_back(runtime.libm);
  files.insert(files.end(), runtime.libc.begin(), runtime.libc.end());
  files.emplace_back(kHollowScript);
  return link_files({"--shared", "--gc-sections", "--strip-all", "--eh-frame-hdr", "-Bsymbolic",
                     "-z", "now", "--whole-archive"},
                    std::move(files));
}

/// The file, which points into both.
Pieces filled(const Opening& opening, const ObjectData& constants) {
  static constexpr std::array<char, kCacheLine> kZeros = {};
  Pieces pieces = {opening.before};
  for (const auto& [offset, bytes] : constants.pieces) {
    pieces.push_back(bytes);
    pieces.emplace_back(kZeros.data(), round_up(std::ssize(bytes), kCacheLine) - bytes.size());
  }
  pieces.push_back(opening.after);
  return pieces;
}

}  // namespace

fs::path check_export(const fs::path& path, const ProtectedFiles& kept) {
  const fs::path extension = path.extension();
  if (extension != ".so" && extension != ".a" && extension != ".o") {
    fail(
        "cannot export to '{}': the name must end in .so for a shared library, .a for a static "
        "one, or .o for an object",
        path.string());
  }
  fs::path header = path.parent_path() / (library_name(path) + ".h");
  kept.check(path);
  kept.check(header);
  // The user names the library, but may not expect the header.
  std::error_code ignored;
  if (fs::is_regular_file(header, ignored) && !fs::is_empty(header, ignored) &&
      !is_c_header(start_of_file(header, kHeaderStart))) {
    fail(
        "cannot write the header '{}': Tilewright did not write the file that is there; move it, "
        "or give the library another name",
        header.string());
  }
  return header;
}

fs::path export_plan(const LoadedPlan& plan, const fs::path& path, const ProtectedFiles& kept) {
  fs::path header = check_export(path, kept);
  const std::string prefix = function_prefix(library_name(path));
  const Target& target = plan.plan().target;
  const Architecture architecture = (target.gpu ? baseline_target() : target).architecture;
  const Contents contents(plan, architecture, prefix);
  const bool is_archive = path.extension() == ".a";
  const std::string linked =
      is_archive ? "" : link_contents(contents, architecture, path.extension() == ".so");
  const std::optional<Opening> opening =
      is_archive ? write_open_archive(contents.members(), contents.constants().bytes)
                 : open_hollow_section(linked);
  const std::string declarations = c_header(plan.plan(), prefix);
  write_files_in_pieces(
      {{header.string(), {declarations}},
       {path.string(), opening ? filled(*opening, contents.constants()) : Pieces{linked}}});
  return header;
}

}  // namespace tw
