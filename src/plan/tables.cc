#include "plan/tables.h"

#include <utility>

#include "support/error.h"
#include "support/integers.h"

namespace tw {
namespace {

constexpr int64_t kAlignment = alignof(std::max_align_t);

}  // namespace

void* Tables::allocate(size_t bytes) {
  // Even an empty array has an address of its own.
  std::vector<char> zeros(std::max<size_t>(bytes, 1));
  char* address = zeros.data();
  const int64_t offset = std::exchange(bytes_, round_up(bytes_ + std::ssize(zeros), kAlignment));
  parts_.emplace(address, Part{std::move(zeros), offset});
  return address;
}

int64_t Tables::offset_of(const void* address) const {
  const auto* byte = static_cast<const char*>(address);
  const auto after = parts_.upper_bound(byte);
  TW_CHECK(after != parts_.begin());
  const auto& [start, part] = *std::prev(after);
  TW_CHECK(byte - start < std::ssize(part.bytes));
  return part.offset + (byte - start);
}

void Tables::text(const char*& field, std::string_view text) {
  text.copy(array(field, text.size() + 1).data(), text.size());
}

void Tables::texts(const char* const*& field, const std::vector<std::string>& texts) {
  const std::span<const char*> items = array(field, texts.size() + 1);
  for (size_t i = 0; i < texts.size(); ++i) text(items[i], texts[i]);
}

ObjectData Tables::data(const std::string& symbol) const {
  ObjectData data{
      .symbol = symbol, .alignment = kAlignment, .bytes = bytes_, .pointers = pointers_};
  for (const auto& [start, part] : parts_) {
    data.pieces.push_back({part.offset, {start, part.bytes.size()}});
  }
  for (ObjectData::Pointer& pointer : data.pointers) {
    if (pointer.symbol.empty()) pointer.symbol = symbol;
  }
  return data;
}

}  // namespace tw
