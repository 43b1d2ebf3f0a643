// Records as JSON: the columns of the database that hold it, and the lines of an export. Each
// reader throws an `Error` that names the field that is missing or makes no sense.
#pragma once

#include <set>
#include <string>
#include <string_view>
#include <variant>

#include "store/records.h"

namespace tw {

/// The same text for the same sizes and ranges, since the database's index compares it.
std::string sizes_to_json(const RecordKey& key);
void sizes_from_json(std::string_view text, RecordKey& key);

std::string names_to_json(const std::set<std::string>& names);
std::set<std::string> names_from_json(std::string_view text);

std::string history_to_json(const History& history);
History history_from_json(std::string_view text);

// A line carries the version of its form, and has no line break.
std::string to_line(const Entry& entry);
/// The same for a summary, with the rest as JSON on one line each.
std::string to_line(const Entry& entry, std::string_view history, std::string_view trace);
std::string to_line(const ModelProfile& profile);
/// Whatever the line claims, a record is read as unchecked.
std::variant<Entry, ModelProfile> from_line(std::string_view line);

}  // namespace tw
