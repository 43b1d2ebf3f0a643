#include "tune/check/reproducer.h"

#include "runtime/npy.h"
#include "store/record_json.h"
#include "support/files.h"
#include "support/hash.h"

namespace tw {
namespace {

/// A search may find several faults, and should not fill the disk with copies of a model's weights.
constexpr int64_t kMostTensorBytes = int64_t{64} << 20;

}  // namespace

std::filesystem::path save_reproducer(const Task& task,
                                      const std::map<std::string, TensorView>& tensors,
                                      const Trace& trace, const Fault& fault) {
  const RecordKey& key = task.key;
  // It has no times, and any will do for a check.
  const std::string line = to_line({key, {.trace = trace, .best_us = 1, .default_us = 1}});
  // The names of a kernel and its tensors are identifiers, so they are safe in a path or a command.
  std::filesystem::path folder =
      task.reproducers / fmt::format("{:.64}-{:08x}", kernel_name(key), hash_text(line) >> 32);
  std::vector<std::pair<std::string, std::string>> files = {
      {folder / "kernel.tw", key.kernel},
      {folder / "schedule.py", trace.to_python()},
      {folder / "record.jsonl", line + '\n'}};

  std::string command = "tilewright db check record.jsonl";
  std::string left_out;
  int64_t room = kMostTensorBytes;
  for (const auto& [name, tensor] : tensors) {
    const int64_t bytes = byte_size(tensor.dtype, tensor.shape);
    if (bytes > room || tensor.dtype == DType::bf16) {
      left_out +=
          fmt::format("The values of '{}' were not saved, so others are generated.\n", name);
      continue;
    }
    room -= bytes;
    files.emplace_back(folder / (name + ".npy"), encode_npy(tensor));
    command += fmt::format(" --in {0}={0}.npy", name);
  }
  files.emplace_back(
      folder / "README",
      fmt::format("{}: {}\nsizes: {}\ntarget: {}\nthreads: {}\n\nTo repeat it, run this here:\n\n"
                  "    {}\n{}{}",
                  name_of(fault.kind), fault.detail, describe_sizes(key), key.target, key.threads,
                  command, left_out.empty() ? "" : "\n", left_out));
  std::filesystem::create_directories(folder);
  write_files(files);
  return folder;
}

}  // namespace tw
