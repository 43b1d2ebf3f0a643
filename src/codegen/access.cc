#include "codegen/access.h"

#include <algorithm>
#include <bit>
#include <functional>
#include <numeric>
#include <optional>

namespace tw::cpu {
namespace {

/// No narrower store can bypass the caches.
constexpr int kMinStreamingBytes = 16;
/// The elements of 32 bits in the narrowest vector.
constexpr int kRowPiece = 4;

/// The lanes [first, first + count).
struct Run {
  int first = 0;
  int count = 0;
};

/// The lanes that are on, if the mask is a constant and they are adjacent.
std::optional<Run> constant_run(SsaValue mask) {
  const std::vector<int64_t> lanes = constant_lanes(mask);
  if (lanes.empty()) return {};
  const auto begin = std::find(lanes.begin(), lanes.end(), 1);
  const auto end = std::find(begin, lanes.end(), 0);
  if (std::find(end, lanes.end(), 1) != lanes.end()) return {};
  return Run{static_cast<int>(begin - lanes.begin()), static_cast<int>(end - begin)};
}

SsaValue reversed(SsaValue vector) {
  if (!vector.defined()) return vector;
  return permute(vector, vector, vector.lanes(),
                 [&](int lane) { return vector.lanes() - 1 - lane; });
}

/// Puts `part` in the lanes of `run`, and zeros in the others.
SsaValue padded(SsaValue part, Run run, int lanes) {
  return permute(part, part.like(0), lanes, [&](int lane) {
    return lane >= run.first && lane < run.first + run.count ? lane - run.first : run.count;
  });
}

/// Offsets of 32 bits leave their vector in pairs, which takes half of the instructions.
SsaValue offset_of_lane(SsaValue offsets, int lane) {
  const SsaValue pair = lane_of(reinterpret(DType::u64, offsets), lane / 2);
  return convert(DType::index, lane % 2 == 0 ? pair & 0xffffffff : pair >> 32);
}

SsaValue index_of_lane(const Access& access, int lane) {
  if (!access.each_lane.empty()) return access.each_lane[lane];
  return access.stride.defined() ? access.index + access.stride * lane
                                 : lane_of(access.index, lane);
}

SsaValue index_of_lanes(const Access& access) {
  return access.stride.defined() ? emit_ramp(access.index, access.stride, access.lanes)
                                 : access.index;
}

/// The access of only the lanes of `run`, which needs no mask.
Access narrowed(const Access& access, Run run) {
  if (!access.stride.defined()) return {run.count, lanes_from(access.index, run.first, run.count)};
  return {run.count, index_of_lane(access, run.first), access.stride};
}

Access backwards(const Access& access) {
  return {access.lanes, index_of_lane(access, access.lanes - 1), -access.stride,
          reversed(access.mask)};
}

/// Whether the lanes that are off may be read and written back. A masked instruction would keep an
/// accumulator out of registers.
bool owns_all_lanes(const Storage& storage, const Access& access) {
  const auto first = uniform_constant(access.index);
  return first && uniform_constant(access.stride) == 1 && *first >= 0 &&
         *first + access.lanes <= storage.private_elements;
}

/// Whether plain accesses of the run beat a masked one. Without lane masks, a masked load is
/// tolerable but a masked store is very slow on some processors.
bool prefers_narrowing(const Storage& storage, const Access& access, Run run, bool is_store) {
  if (run.count == access.lanes || storage.private_elements > 0) return true;
  if (uniform_constant(access.stride) != 1) return true;
  if (run.first == 0 && std::has_single_bit(static_cast<unsigned>(run.count))) return true;
  if (access.index.builder->target().has_lane_masks) return false;
  return is_store || size_of(storage.start.element) < 4;
}

/// Loads whole vectors that cover the lanes and picks from them. Each overlaps the one before by an
/// element, so that the last ends at the last lane's. The elements then mostly lie in different
/// lanes of their vectors, and need only blends and one permutation.
SsaValue load_strided(const Address& first, const Access& access, int stride) {
  const int lanes = access.lanes;
  const int step = lanes - 1;
  const auto part_of = [&](int lane) { return std::min(lane * stride / step, stride - 1); };
  const auto place_of = [&](int lane) { return lane * stride - part_of(lane) * step; };
  const bool blends = stride > 2 && std::gcd(stride, step) == 1;
  SsaValue result;
  for (int part = 0; part < stride; ++part) {
    const int start = part * step;
    SsaValue mask = access.mask;
    if (mask.defined()) {
      mask = permute(mask, mask.like(0), lanes, [&](int element) {
        return (start + element) % stride == 0 ? (start + element) / stride : lanes;
      });
    }
    const SsaValue whole = read(first.at(start, !mask.defined()), lanes, mask);
    result = permute(result.defined() ? result : whole, whole, lanes, [&](int position) {
      for (int lane = 0; lane < lanes; ++lane) {
        if (position != (blends ? place_of(lane) : lane) || part_of(lane) > part) continue;
        return part_of(lane) < part ? position : lanes + place_of(lane);
      }
      return blends ? position : -1;
    });
  }
  return blends ? permute(result, result, lanes, place_of) : result;
}

/// Loads a few neighbours for each lane, and picks from them as a transpose does. That costs no
/// more than single elements, and the gathers of the neighbours then share most of it.
SsaValue load_from_rows(const Storage& storage, const Access& access) {
  const auto [length, place] = access.in_row;
  const auto count = static_cast<int>(std::min<int64_t>(length, kRowPiece));
  const auto own = static_cast<int>(place - std::min(place / count * count, length - count));
  const auto piece = [&](int lane) {
    const SsaValue first = index_of_lane(access, lane) - own;
    if (count != 3)
      return padded(read(storage.start.at(first, true), count), {0, count}, kRowPiece);
    const SsaValue mask = from_lanes(kRowPiece, [&](int element) {
      return first.builder->integer(DType::boolean, element < count ? 1 : 0);
    });
    return read(storage.start.at(first, true), kRowPiece, mask);
  };
  const int lanes = access.lanes;
  // Shuffles are cheap only within each piece of a wide vector.
  const auto pieces = [&](const auto& self, int lane, int width) -> SsaValue {
    if (width == kRowPiece) return piece(lane);
    const SsaValue low = self(self, lane, width / 2);
    return permute(low, self(self, lane + width / 2, width / 2), width, std::identity());
  };
  const auto pairs = [&](int lane) {
    const SsaValue even = pieces(pieces, lane, lanes);
    return permute(even, pieces(pieces, lane + 1, lanes), lanes, [&](int at) {
      return at % 2 * lanes + at / kRowPiece * kRowPiece + own / 2 * 2 + at % kRowPiece / 2;
    });
  };
  const SsaValue first = pairs(0);
  return permute(first, pairs(2), lanes, [&](int at) {
    return at % kRowPiece / 2 * lanes + at / kRowPiece * kRowPiece + own % 2 * 2 + at % 2;
  });
}

/// Loads narrow elements as parts of one word for each lane, which the gathers of their neighbours
/// share. The word of a pixel's three bytes takes in the next byte, or at the end the one before.
SsaValue load_from_words(const Storage& storage, const Access& access) {
  const auto [length, place] = access.in_row;
  const int bytes = size_of(storage.start.element);
  const bool overhangs = length == 3 && bytes == 1 && access.fixed_elements > length;
  const int count = overhangs || (length >= 4 && bytes == 1) ? 4 : 2;
  const int64_t own = overhangs ? place : place - std::min(place / count * count, length - count);
  const DType word = count * bytes == 4 ? DType::u32 : DType::u16;
  const auto last = static_cast<double>(access.fixed_elements - count);
  const SsaValue first = convert(DType::i32, access.index - static_cast<double>(own));
  const SsaValue start = overhangs ? intrinsic("smin", {first, first.like(last)}) : first;
  SsaValue words = from_lanes(access.lanes, [&](int lane) {
    return reinterpret(word, read(storage.start.at(offset_of_lane(start, lane), true), count));
  });
  if (overhangs) words = blend(first > last, words >> 8, words);
  const SsaValue bits = words >> static_cast<double>(8 * bytes * own);
  return reinterpret(storage.start.element, convert(bytes == 1 ? DType::u8 : DType::u16, bits));
}

/// No processor gathers elements this narrow, and a branch for each lane is slow to run and slower
/// to compile. If any lane is on, the tensor has a first element, which those that are off read.
SsaValue gather_narrow(const Address& start, const Access& access) {
  SsaBuilder& builder = *access.mask.builder;
  const SsaValue nothing = builder.number(Type(start.element, access.lanes), 0);
  const auto gather = [&] {
    const SsaValue wanted = index_of_lanes(access);
    const SsaValue index = blend(access.mask, wanted, wanted.like(0));
    const SsaValue all = from_lanes(
        access.lanes, [&](int lane) { return read(start.at(lane_of(index, lane), true)); });
    return blend(access.mask, all, nothing);
  };
  return builder.choose(any_lane(access.mask), gather, [&] { return nothing; });
}

SsaValue load_uniform(const Address& address, const Access& access) {
  if (!access.mask.defined()) return splat(read(address), access.lanes);
  const SsaValue value = splat(read(address, 1, any_lane(access.mask)), access.lanes);
  return blend(access.mask, value, value.like(0));
}

/// In a tensor that does not start on a cache line, tiles would each write a part of one, which
/// past the caches is very slow.
void store_streaming(const Address& start, SsaValue index, SsaValue value) {
  const Address address = start.at(index, true);
  SsaBuilder& builder = *value.builder;
  const int bytes = value.lanes() * size_of(value.dtype());
  const int alignment = std::min(bytes & -bytes, builder.target().vector_bytes);
  if (alignment < kMinStreamingBytes) {
    write(address, value);
    return;
  }
  const SsaValue excess =
      (convert(DType::u64, address.pointer) & (alignment - 1)) |
      (convert(DType::u64, start.pointer) & static_cast<double>(builder.target().cache_line - 1));
  builder.branch(
      excess == 0, [&] { write_streaming(address, value, alignment); },
      [&] { write(address, value); });
}

}  // namespace

SsaValue emit_ramp(SsaValue base, SsaValue stride, int lanes) {
  const SsaValue steps = from_lanes(lanes, [&](int lane) { return base.like(lane); });
  return splat(base, lanes) + steps * splat(stride, lanes);
}

SsaValue emit_load(const Storage& storage, const Access& access) {
  SsaBuilder& builder = *access.index.builder;
  const Address& start = storage.start;
  const int lanes = access.lanes;
  const bool masked = access.mask.defined();
  if (masked) {
    const SsaValue nothing = builder.number(Type(start.element, lanes), 0);
    if (owns_all_lanes(storage, access)) {
      return blend(access.mask, read(start.at(access.index, true), lanes), nothing);
    }
    const auto run = constant_run(access.mask);
    if (run && run->count == 0) return nothing;
    if (run && prefers_narrowing(storage, access, *run, false)) {
      return padded(emit_load(storage, narrowed(access, *run)), *run, lanes);
    }
  }

  const auto stride = lanes == 1 ? 1 : uniform_constant(access.stride);
  if (stride && std::abs(*stride) <= kShuffledStride) {
    if (*stride < 0) return reversed(emit_load(storage, backwards(access)));
    const Address first = start.at(access.index, !masked);
    if (*stride == 0) return load_uniform(first, access);
    if (*stride == 1) return read(first, lanes, access.mask);
    return load_strided(first, access, static_cast<int>(*stride));
  }
  if (masked && size_of(start.element) < 4) return gather_narrow(start, access);
  if (masked) return read(start.at(index_of_lanes(access), false), lanes, access.mask);
  // With no mask, separate loads are as fast as a gather instruction on most processors.
  if (access.in_row.length > 1 && storage.private_elements == 0 && lanes >= kRowPiece &&
      std::has_single_bit(static_cast<unsigned>(lanes))) {
    if (size_of(start.element) == 4) return load_from_rows(storage, access);
    if (size_of(start.element) < 4 && start.element != DType::boolean && access.fixed_elements > 0)
      return load_from_words(storage, access);
  }
  return from_lanes(lanes,
                    [&](int lane) { return read(start.at(index_of_lane(access, lane), true)); });
}

void emit_store(const Storage& storage, const Access& access, SsaValue value, bool streaming) {
  const Address& start = storage.start;
  const bool masked = access.mask.defined();
  if (masked) {
    if (owns_all_lanes(storage, access)) {
      const Address first = start.at(access.index, true);
      write(first, blend(access.mask, value, read(first, access.lanes)));
      return;
    }
    const auto run = constant_run(access.mask);
    if (run && run->count == 0) return;
    if (run && prefers_narrowing(storage, access, *run, true)) {
      emit_store(storage, narrowed(access, *run), lanes_from(value, run->first, run->count),
                 streaming);
      return;
    }
  }

  const auto stride = access.lanes == 1 ? 1 : uniform_constant(access.stride);
  if (stride == -1) {
    emit_store(storage, backwards(access), reversed(value), streaming);
  } else if (stride == 1 && streaming && !masked) {
    store_streaming(start, access.index, value);
  } else if (stride == 1) {
    write(start.at(access.index, !masked), value, access.mask);
  } else if (masked) {
    write(start.at(index_of_lanes(access), false), value, access.mask);
  } else {
    for (int lane = 0; lane < access.lanes; ++lane) {
      write(start.at(index_of_lane(access, lane), true), lane_of(value, lane));
    }
  }
}

}  // namespace tw::cpu
