// Hashing that gives the same value on every machine and in every run.
#pragma once

#include <cstdint>
#include <string_view>

namespace tw {

/// Spreads every bit of `x` over the result (the SplitMix64 finaliser).
constexpr uint64_t mix_bits(uint64_t x) {
  x = (x ^ (x >> 30)) * 0xbf58476d1ce4e5b9ULL;
  x = (x ^ (x >> 27)) * 0x94d049bb133111ebULL;
  return x ^ (x >> 31);
}

constexpr uint64_t hash_combine(uint64_t seed, uint64_t value) {
  return mix_bits(seed + 0x9e3779b97f4a7c15ULL + mix_bits(value));
}

/// FNV-1a.
constexpr uint64_t hash_text(std::string_view text) {
  uint64_t hash = 0xcbf29ce484222325ULL;
  for (const char c : text) hash = (hash ^ static_cast<uint8_t>(c)) * 0x100000001b3ULL;
  return hash;
}

}  // namespace tw
