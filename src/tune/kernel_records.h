// One kernel's records while it is tuned: what each search starts from, and what is stored of it.
#pragma once

#include <cstddef>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "tune/task.h"

namespace tw {

/// Parts go by their positions in `Parts::all`.
class KernelRecords {
 public:
  /// A user's space, `by_hand`, makes one variant for the whole range, and takes nothing from what
  /// is stored. `spec` and `database` must outlive this.
  KernelRecords(const KernelSpec& spec, const Database& database, bool by_hand);

  /// Forgets what was found, and goes on from what a compile with `kept` would take.
  void restart(const TunedVariants& kept);

  /// The part's claim on the budget, next to the kernel's other parts.
  double weight(size_t part) const;
  /// The parts to tune. Those that have had least for their weight come first.
  std::vector<size_t> parts_by_need() const;

  /// `queued` are the parts that are still to be tuned, this one too. Nothing if the part can have
  /// no variant. Throws as `make_task` does.
  std::optional<Task> begin(size_t part, const std::vector<size_t>& queued,
                            const std::map<std::string, TensorView>& samples);
  /// Stores the best so far of the search that has begun.
  void checkpoint(size_t part, const Record& so_far);
  /// Adds that search's result to `found`. Only a whole one has raced the stored schedule to the
  /// end.
  void finish(size_t part, const Record& record, bool is_whole);

  const TunedVariants& found() const { return found_; }

 private:
  bool may_repack(size_t part, const std::vector<size_t>& queued) const;
  TunedVariant variant_of(size_t part, Record record, bool is_whole) const;

  const Parts parts_;
  const Database& database_;
  const bool by_hand_;
  std::vector<std::optional<Record>> records_;
  std::optional<SharedPacking> packing_;  ///< That of the whole range's record, once it is needed.
  std::optional<Trace> checkpointed_;     ///< What the present search has put in the database.
  TunedVariants found_;
};

/// Returns whether the database now has these schedules, or faster ones.
bool store_variants(const KernelSpec& spec, const Database& database,
                    const TunedVariants& variants);
/// What it takes for the default schedules to replace `tuned` and the stored ones.
TunedVariants back_to_defaults(const KernelSpec& spec, const Database& database,
                               const TunedVariants& tuned);

}  // namespace tw
