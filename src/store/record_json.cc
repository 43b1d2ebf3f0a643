#include "store/record_json.h"

#include <cctype>
#include <limits>
#include <nlohmann/json.hpp>

#include "schedule/trace_json.h"
#include "support/error.h"
#include "support/lists.h"

namespace tw {
namespace {

using Json = nlohmann::json;
using Sizes = std::map<std::string, int64_t>;

constexpr int kLineVersion = 1;
constexpr const char* kRecordFormat = "tilewright-record";
constexpr const char* kProfileFormat = "tilewright-profile";
constexpr int64_t kMaxInt = std::numeric_limits<int>::max();

std::string dump(const Json& json) {
  return json.dump(-1, ' ', false, Json::error_handler_t::replace);
}

Json parse(std::string_view text) {
  Json json = Json::parse(text, nullptr, /*allow_exceptions=*/false);
  if (json.is_discarded()) fail("it is not JSON");
  return json;
}

/// A value, and the name under which its faults are told.
struct Field {
  const Json& json;
  std::string_view name;

  void require(bool holds, std::string_view what) const {
    if (!holds) fail("'{}' must be {}", name, what);
  }

  Field operator[](const char* member) const {
    require(json.is_object(), "an object");
    const auto found = json.find(member);
    if (found == json.end()) fail("'{}' is missing", member);
    return {*found, member};
  }

  bool has(const char* member) const { return json.contains(member); }

  std::vector<Field> items() const {
    require(json.is_array(), "a list");
    return mapped(json, [&](const Json& item) { return Field{item, name}; });
  }

  std::pair<Field, Field> pair() const {
    require(json.is_array() && json.size() == 2, "given in pairs");
    return {{json[0], name}, {json[1], name}};
  }

  std::vector<Field> members() const {
    require(json.is_object(), "an object");
    return mapped(json.get_ref<const Json::object_t&>(),
                  [](const auto& member) { return Field{member.second, member.first}; });
  }

  std::string text() const {
    require(json.is_string(), "a string");
    return json.get<std::string>();
  }

  bool flag() const {
    require(json.is_boolean(), "true or false");
    return json.get<bool>();
  }

  int64_t whole(int64_t most = std::numeric_limits<int64_t>::max()) const {
    require(json.is_number_unsigned() && std::cmp_less_equal(json.get<uint64_t>(), most),
            "a whole number that is neither negative nor huge");
    return json.get<int64_t>();
  }

  int count() const { return static_cast<int>(whole(kMaxInt)); }

  double amount() const {
    require(json.is_number() && json.get<double>() >= 0, "a number of 0 or more");
    return json.get<double>();
  }

  double time() const {
    require(amount() > 0, "more than 0");
    return amount();
  }
};

Sizes read_values(const Field& field) {
  Sizes sizes;
  for (const Field& size : field.members()) sizes.emplace(size.name, size.whole());
  return sizes;
}

Json write_sizes(const RecordKey& key) {
  Json sizes = key.sizes;
  for (const auto& [name, part] : key.ranges) {
    sizes[name] = {{"range", {part.lo, part.hi}}, {"up_to", part.up_to}};
  }
  return sizes;
}

void read_sizes(const Field& field, RecordKey& key) {
  for (const Field& size : field.members()) {
    if (size.json.is_object()) {
      const auto [lo, hi] = size["range"].pair();
      key.ranges.emplace(size.name, RangePart{lo.whole(), hi.whole(), size["up_to"].whole()});
    } else {
      key.sizes.emplace(size.name, size.whole());
    }
  }
}

std::set<std::string> read_names(const Field& field) {
  std::set<std::string> names;
  for (const Field& name : field.items()) names.insert(name.text());
  return names;
}

// The fields `approximate` and `default_hash` are optional, and left out where they say nothing.

Json write_key(const RecordKey& key) {
  Json json;
  json["kernel"] = key.kernel;
  json["sizes"] = write_sizes(key);
  json["constants"] = key.constants;
  json["strict"] = key.arithmetic == Arithmetic::strict;
  json["target"] = key.target;
  json["threads"] = key.threads;
  if (key.arithmetic == Arithmetic::approximate) json["approximate"] = true;
  return json;
}

Arithmetic read_arithmetic(const Field& key) {
  const bool strict = key["strict"].flag();
  if (!key.has("approximate") || !key["approximate"].flag()) {
    return strict ? Arithmetic::strict : Arithmetic::standard;
  }
  key["strict"].require(!strict, "false where 'approximate' is true");
  return Arithmetic::approximate;
}

RecordKey read_key(const Field& field) {
  RecordKey key{.kernel = field["kernel"].text(),
                .constants = read_names(field["constants"]),
                .arithmetic = read_arithmetic(field),
                .target = field["target"].text(),
                .threads = field["threads"].count()};
  field["threads"].require(key.threads > 0, "1 or more");
  read_sizes(field["sizes"], key);
  return key;
}

Json write_history(const History& history) {
  const auto write_point = [](const History::Point& point) {
    return Json{point.seconds, point.best_us};
  };
  return {{"progress", mapped(history.progress, write_point)},
          {"rejected", history.rejected},
          {"timed_at", history.timed_at}};
}

History read_history(const Field& field) {
  History history;
  if (field.json.empty()) return history;
  history.progress = mapped(field["progress"].items(), [](const Field& point) {
    const auto [seconds, best_us] = point.pair();
    return History::Point{seconds.amount(), best_us.time()};
  });
  for (const Field& reason : field["rejected"].members()) {
    history.rejected.emplace(reason.name, reason.count());
  }
  history.timed_at = mapped(field["timed_at"].items(), read_values);
  return history;
}

/// Dates are compared as text, so only one form will do.
std::string read_date(const Field& field) {
  constexpr std::string_view kForm = "2026-01-31 23:59:59";
  const auto alike = [](unsigned char a, unsigned char b) {
    return std::isdigit(b) != 0 ? std::isdigit(a) != 0 : a == b;
  };
  std::string date = field.text();
  field.require(date.empty() || std::ranges::equal(date, kForm, alike),
                fmt::format("a time such as {}", kForm));
  return date;
}

Entry read_entry(const Field& line) {
  Entry entry{read_key(line),
              {.trace = read_trace(line["trace"].json),
               .best_us = line["best_us"].time(),
               .default_us = line["default_us"].time(),
               .trials = line["trials"].count(),
               .seconds = line["seconds"].amount(),
               .history = read_history(line["history"]),
               .checked = false,
               .stored_at = read_date(line["stored_at"]),
               .default_hash = line.has("default_hash") ? line["default_hash"].text() : "",
               .imported = true}};
  entry.key = key_for(entry.key, entry.record.trace);
  return entry;
}

ModelProfile read_profile(const Field& line) {
  const auto read_kernel = [](const Field& kernel) {
    return ModelProfile::Kernel{kernel["label"].text(), kernel["count"].count(),
                                kernel["seconds"].amount(), read_key(kernel)};
  };
  return {.name = line["name"].text(),
          .sizes = read_values(line["sizes"]),
          .target = line["target"].text(),
          .threads = line["threads"].count(),
          .default_us = line["default_us"].amount(),
          .best_us = line["best_us"].amount(),
          .kernels = mapped(line["kernels"].items(), read_kernel),
          .decisions = line.has("decisions") ? read_values(line["decisions"]) : Sizes()};
}

}  // namespace

std::string sizes_to_json(const RecordKey& key) { return dump(write_sizes(key)); }

void sizes_from_json(std::string_view text, RecordKey& key) {
  read_sizes({parse(text), "sizes"}, key);
}

std::string names_to_json(const std::set<std::string>& names) { return dump(names); }

std::set<std::string> names_from_json(std::string_view text) {
  return read_names({parse(text), "constants"});
}

std::string history_to_json(const History& history) { return dump(write_history(history)); }

History history_from_json(std::string_view text) { return read_history({parse(text), "history"}); }

std::string to_line(const Entry& entry, std::string_view history, std::string_view trace) {
  const Record& record = entry.record;
  Json line = write_key(entry.key);
  line["format"] = kRecordFormat;
  line["version"] = kLineVersion;
  line["name"] = kernel_name(entry.key);
  line["best_us"] = record.best_us;
  line["default_us"] = record.default_us;
  line["trials"] = record.trials;
  line["seconds"] = record.seconds;
  line["stored_at"] = record.stored_at;
  if (!record.default_hash.empty()) line["default_hash"] = record.default_hash;
  // No string can hold these quotes unescaped.
  constexpr std::string_view kPlace = R"("history":0)";
  line["history"] = 0;
  std::string text = dump(line);
  text.replace(text.find(kPlace) + kPlace.size() - 1, 1, history).pop_back();
  return fmt::format(R"({},"trace":{}}})", text, trace);
}

std::string to_line(const Entry& entry) {
  return to_line(entry, history_to_json(entry.record.history), entry.record.trace.to_json());
}

std::string to_line(const ModelProfile& profile) {
  const auto write_kernel = [](const ModelProfile::Kernel& kernel) {
    Json json = write_key(kernel.key);
    json.update({{"label", kernel.label}, {"count", kernel.count}, {"seconds", kernel.seconds}});
    return json;
  };
  Json line = {{"format", kProfileFormat},
               {"version", kLineVersion},
               {"name", profile.name},
               {"sizes", profile.sizes},
               {"target", profile.target},
               {"threads", profile.threads},
               {"default_us", profile.default_us},
               {"best_us", profile.best_us},
               {"kernels", mapped(profile.kernels, write_kernel)}};
  if (!profile.decisions.empty()) line["decisions"] = profile.decisions;
  return dump(line);
}

std::variant<Entry, ModelProfile> from_line(std::string_view line) {
  const Json json = parse(line);
  if (!json.is_object()) fail("it is not a JSON object");
  const Field whole{json, "line"};
  const std::string format = whole["format"].text();
  whole["format"].require(format == kRecordFormat || format == kProfileFormat,
                          fmt::format("{} or {}", kRecordFormat, kProfileFormat));
  if (const int64_t version = whole["version"].whole(); version > kLineVersion) {
    fail("its version, {}, is newer than this release's {}; upgrade Tilewright", version,
         kLineVersion);
  }
  if (format == kRecordFormat) return read_entry(whole);
  return read_profile(whole);
}

}  // namespace tw
