// The options that reach below this layer, resolved once.
#pragma once

#include <map>
#include <set>
#include <string>
#include <vector>

#include "api/machine.h"
#include "front/lang/source.h"
#include "store/database.h"
#include "support/arithmetic.h"
#include "tilewright/compile.h"

namespace tw {

/// What was decided before the options of a compile were given, as by a user's schedule.
struct Presets {
  SizeValues sizes;
  std::map<std::string, SizeRange> ranges;
  std::set<std::string> constants;  ///< They may have no values yet.
  std::string target = "cpu";
  int threads = 0;
  Arithmetic arithmetic = Arithmetic::standard;
};

struct Settings {
  Machine machine;
  Arithmetic arithmetic = Arithmetic::standard;
  Database database = Database::none();  ///< Every warning goes through it.
  /// Of several targets, `machine` is the best that this computer runs. An export holds these too.
  std::vector<Settings> others;
  bool has_given_threads = false;
};

/// Gives the machine's target the rates that the database has for it, or else the built-in ones.
void take_stored_rates(Settings& settings);

/// `options` add to `presets`. Throws an `Error` if they make no sense.
Settings resolve_settings(const CompileOptions& options, const Presets& presets = {});

/// Whether `options` ask for a search. Throws an `Error` if their budget makes no sense.
bool wants_tuning(const CompileOptions& options);

/// The level that the two options name, or else `preset`. Throws an `Error` if they disagree.
Arithmetic arithmetic_of(bool strict, bool approximate, Arithmetic preset = Arithmetic::standard);

/// What becomes of a warning that the user has no other use for.
void print_warning(const std::string& message);

}  // namespace tw
