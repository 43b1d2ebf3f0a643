#include "export/export.h"

#include <array>
#include <optional>
#include <unordered_map>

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

/// What an export holds for one target.
struct Edition {
  const Plan* plan;
  /// Without it, none of the constants has been let go, and the library packs them itself.
  std::optional<std::span<const std::byte>> packed;
};

/// The objects of an export: the runtime, each variant's code, the constants, and the tables that
/// point to all those.
///
/// Every global symbol of ours gets the library's prefix, so that any number of exports, from any
/// releases, can be linked into one program.
class Contents {
 public:
  /// The library shows just the functions that `header` declares.
  Contents(const std::vector<Edition>& editions, Architecture architecture, std::string prefix,
           const std::string& header)
      : architecture_(architecture),
        prefix_(std::move(prefix)),
        constants_{.symbol = hidden("constants"), .alignment = kPage} {
    add_runtime(header);
    tw_library* previous = nullptr;
    for (const auto& [plan, packed] : editions) {
      tw_library& library = tabulate_library(*plan, tables_);
      if (previous != nullptr) tables_.point(previous->next, &std::as_const(library));
      previous = &library;
      const PlanTables described = tabulate(*plan, tables_);
      tables_.point(library.plan, static_cast<const tw_plan*>(described.plan));
      tables_.refer(described.plan->backend,
                    hidden(plan->target.gpu ? "tw_gpu_backend" : "tw_cpu_backend"));
      add_code(described);
      if (packed) add_constant(described.plan->packed, packed->data(), packed->size());
      for (size_t i = 0; const Tensor& constant : plan->constants)
        add_constant(described.constants[i++].data, constant.data(), constant.bytes());
    }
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

  void add_runtime(const std::string& declared) {
    const auto rename = [&](const std::string& symbol) {
      if (symbol.starts_with(kUnnamedPrefix)) {
        const std::string named = prefix_ + symbol.substr(kUnnamedPrefix.size());
        return declared.find(" " + named + "(") != std::string::npos ? named : "";
      }
      return symbol.starts_with("tw_") ? hidden(symbol) : symbol;
    };
    members_.push_back(
        {"runtime.o", rename_symbols(embedded_runtime(architecture_).object, rename)});
  }

  void add_code(const PlanTables& described) {
    for (size_t i = 0; i < described.variants.size(); ++i, ++variants_) {
      const auto rename = [&](const std::string& symbol) {
        if (symbol == "tw_prepare" || symbol == "tw_run") {
          return hidden(fmt::format("{}.{}", symbol, variants_));
        }
        if (symbol.starts_with("tw_")) return hidden(symbol);
        uses_libm_ |= !symbol.starts_with("mem");
        return symbol;
      };
      members_.push_back(
          {fmt::format("code{}.o", variants_), rename_symbols(described.code[i]->bytes, rename)});
      tables_.refer(described.variants[i].prepare, rename("tw_prepare"));
      tables_.refer(described.variants[i].run, rename("tw_run"));
    }
  }

  /// It is used where the loader maps it.
  void add_constant(const void*& field, const std::byte* start, size_t size) {
    const std::string_view bytes(reinterpret_cast<const char*>(start), size);
    const auto [place, is_new] = places_.try_emplace(bytes, constants_.bytes);
    tables_.refer(field, constants_.symbol, place->second);
    if (!is_new) return;
    constants_.pieces.push_back({constants_.bytes, bytes});
    constants_.bytes = round_up(constants_.bytes + std::ssize(bytes), kCacheLine);
  }

  /// Of its ends alone, since reading all of a model's weights would be slow.
  struct QuickHash {
    size_t operator()(std::string_view bytes) const {
      const size_t ends = std::min<size_t>(bytes.size(), kPage);
      const std::hash<std::string_view> hash;
      return bytes.size() + hash(bytes.substr(0, ends)) + hash(bytes.substr(bytes.size() - ends));
    }
  };

  Architecture architecture_;
  std::string prefix_;
  Tables tables_;
  std::vector<ArchiveMember> members_;
  size_t variants_ = 0;
  ObjectData constants_;
  std::unordered_map<std::string_view, int64_t, QuickHash> places_;  ///< Of each distinct constant.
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

fs::path write_export(const std::vector<Edition>& editions, const fs::path& path,
                      const ProtectedFiles& kept) {
  fs::path header = check_export(path, kept);
  const std::string prefix = function_prefix(library_name(path));
  const Target& target = editions[0].plan->target;
  const Architecture architecture = (target.gpu ? baseline_target() : target).architecture;
  const auto plans = mapped(editions, [](const Edition& edition) { return edition.plan; });
  const std::string declarations = c_header(plans, prefix);
  const Contents contents(editions, architecture, prefix, declarations);
  const bool is_archive = path.extension() == ".a";
  const std::string linked =
      is_archive ? "" : link_contents(contents, architecture, path.extension() == ".so");
  const std::optional<Opening> opening =
      is_archive ? write_open_archive(contents.members(), contents.constants().bytes)
                 : open_hollow_section(linked);
  write_files_in_pieces(
      {{header.string(), {declarations}},
       {path.string(), opening ? filled(*opening, contents.constants()) : Pieces{linked}}});
  return header;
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
  return write_export({{&plan.plan(), plan.packed()}}, path, kept);
}

fs::path export_plans(const std::vector<Plan>& plans, const fs::path& path,
                      const ProtectedFiles& kept) {
  return write_export(mapped(plans, [](const Plan& plan) { return Edition{&plan}; }), path, kept);
}

bool is_preferred(const Target& a, const Target& b) {
  // The name settles a tie, so that the order in which targets are given never counts.
  const auto merit = [](const Target& target) {
    return std::tuple(target.vector_bytes, enabled_features(target).size(), target.cpu);
  };
  return merit(a) > merit(b);
}

}  // namespace tw
