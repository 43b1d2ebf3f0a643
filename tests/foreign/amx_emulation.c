/* Runs AMX's instructions on a processor that lacks them. Each raises SIGILL, and is decoded and
 * carried out here as Intel's manual gives it, with the faults that the manual lists. It shares
 * nothing with the compiler. */
#define _GNU_SOURCE
#ifdef __x86_64__
#include <math.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stdint.h>
#include <stdio.h>
#include <string.h>
#include <ucontext.h>
#include <unistd.h>

enum { TILES = 8, MOST_ROWS = 16, MOST_BYTES = 64 };

typedef union {
  uint8_t byte[MOST_BYTES];
  uint16_t bfloat[MOST_BYTES / 2];
  uint32_t dword[MOST_BYTES / 4];
  float single[MOST_BYTES / 4];
} Row;

typedef struct {
  size_t rows;
  size_t bytes;
  Row row[MOST_ROWS];
} Tile;

static _Thread_local Tile tiles[TILES];
static _Thread_local bool is_configured;
static atomic_int configured_threads;

static void require(bool holds, const char* fault) {
  if (holds) return;
  dprintf(STDERR_FILENO, "AMX: %s\n", fault);
  _exit(1);
}

static void reset(bool configured) {
  memset(tiles, 0, sizeof tiles);
  configured_threads += configured - is_configured;
  is_configured = configured;
}

static void configure(const uint8_t* bytes) {
  require(bytes[0] == 1, "the palette is not 1");
  for (int at = 1; at < 64; ++at) {
    const bool is_shape = (at >= 16 && at < 16 + 2 * TILES) || (at >= 48 && at < 48 + TILES);
    require(is_shape || bytes[at] == 0, "a reserved byte of the configuration is set");
  }
  reset(true);
  for (int n = 0; n < TILES; ++n) {
    Tile* tile = &tiles[n];
    tile->bytes = bytes[16 + 2 * n] + 256U * bytes[17 + 2 * n];
    tile->rows = bytes[48 + n];
    require(tile->bytes <= MOST_BYTES && tile->rows <= MOST_ROWS &&
                (tile->bytes == 0) == (tile->rows == 0),
            "a tile has no such shape");
  }
}

static Tile* tile_at(unsigned number) {
  require(is_configured, "the tiles are not configured");
  require(number < TILES && tiles[number].rows > 0 && tiles[number].bytes % 4 == 0,
          "the tile is not valid");
  return &tiles[number];
}

static float flushed(float x) { return fpclassify(x) == FP_SUBNORMAL ? copysignf(0, x) : x; }

static float widened(uint16_t bfloat) {
  const Row both = {.dword = {(uint32_t)bfloat << 16}};
  return flushed(both.single[0]);
}

static int extended(uint8_t byte, bool is_signed) {
  return is_signed && byte > INT8_MAX ? byte - 256 : byte;
}

/* `signs` has bit 1 if `a` is signed, and bit 0 if `b` is. */
static void multiply(Tile* c, const Tile* a, const Tile* b, bool floats, unsigned signs) {
  require(c != a && c != b && a != b, "a product names one tile twice");
  require(c->rows == a->rows && c->bytes == b->bytes && a->bytes / 4 == b->rows,
          "the shapes of a product differ");
  for (size_t m = 0; m < c->rows; ++m) {
    for (size_t n = 0; n < c->bytes / 4; ++n) {
      /* The even and the odd terms are summed apart, and join the result last. */
      float sums[2] = {0, 0};
      for (size_t k = 0; floats && k < a->bytes / 2; ++k) {
        const float other = widened(b->row[k / 2].bfloat[2 * n + k % 2]);
        sums[k % 2] = flushed(fmaf(widened(a->row[m].bfloat[k]), other, sums[k % 2]));
      }
      float* sum = &c->row[m].single[n];
      if (floats) *sum = flushed(flushed(*sum) + flushed(sums[0] + sums[1]));
      for (size_t k = 0; !floats && k < a->bytes; ++k) {
        c->row[m].dword[n] += (uint32_t)(extended(a->row[m].byte[k], signs & 2) *
                                         extended(b->row[k / 4].byte[4 * n + k % 4], signs & 1));
      }
    }
  }
}

typedef struct {
  uint8_t* base; /* With the displacement. */
  int64_t index; /* Scaled. It is a tile's stride. */
  int length;    /* Of the instruction. */
} Memory;

static Memory memory_operand(const uint8_t* code, const greg_t* saved) {
  static const int kPlaces[] = {REG_RAX, REG_RCX, REG_RDX, REG_RBX, REG_RSP, REG_RBP,
                                REG_RSI, REG_RDI, REG_R8,  REG_R9,  REG_R10, REG_R11,
                                REG_R12, REG_R13, REG_R14, REG_R15};
  const unsigned mod = code[4] >> 6;
  const bool has_sib = (code[4] & 7) == 4;
  const unsigned base = code[has_sib ? 5 : 4] & 7;
  require(mod != 3 && (mod != 0 || base != 5), "the operand has no base register");
  Memory memory = {.length = has_sib ? 6 : 5};
  const unsigned index = has_sib ? (code[5] >> 3 & 7) | (code[1] & 0x40 ? 0 : 8) : 4;
  if (index != 4) memory.index = saved[kPlaces[index]] * (1 << (code[5] >> 6));
  int32_t displacement = mod == 1 ? extended(code[memory.length], true) : 0;
  if (mod == 2) memcpy(&displacement, code + memory.length, sizeof displacement);
  memory.length += mod == 2 ? 4 : (int)mod;
  memcpy((void*)&memory.base, &saved[kPlaces[base | (code[1] & 0x20 ? 0 : 8)]], sizeof(greg_t));
  memory.base += displacement;
  return memory;
}

static void on_illegal_instruction(int number, siginfo_t* info, void* context) {
  enum { NO_PREFIX, PREFIX_66, PREFIX_F3, PREFIX_F2 };
  (void)number;
  greg_t* saved = ((ucontext_t*)context)->uc_mcontext.gregs;
  const uint8_t* code = info->si_addr;
  require(code[0] == 0xc4 && (code[1] & 0x9f) == 0x82 && (code[2] & 0x84) == 0,
          "the instruction is not VEX.128.0F38.W0");
  const unsigned prefix = code[2] & 3;
  const unsigned opcode = code[3];
  const unsigned first = code[4] >> 3 & 7;
  int length = 5;
  if (opcode == 0x5e || (opcode == 0x5c && prefix == PREFIX_F3)) {
    /* In the order of the prefixes: tdpbuud, tdpbusd, tdpbsud and tdpbssd. */
    multiply(tile_at(first), tile_at(code[4] & 7), tile_at(15 - (code[2] >> 3 & 15)),
             opcode == 0x5c, prefix);
  } else if (opcode == 0x49 && prefix == PREFIX_F2) {
    memset(tile_at(first)->row, 0, sizeof tiles->row);
  } else if (opcode == 0x49 && prefix == NO_PREFIX && code[4] == 0xc0) {
    reset(false);
  } else if (opcode == 0x49 && prefix == NO_PREFIX) {
    const Memory memory = memory_operand(code, saved);
    configure(memory.base + memory.index);
    length = memory.length;
  } else {
    require(opcode == 0x4b && prefix != NO_PREFIX && (code[4] & 7) == 4, "it is not of AMX");
    const Memory memory = memory_operand(code, saved);
    Tile* tile = tile_at(first);
    for (size_t row = 0; row < tile->rows; ++row) {
      uint8_t* place = memory.base + (int64_t)row * memory.index;
      if (prefix == PREFIX_F3) {
        memcpy(place, &tile->row[row], tile->bytes);
      } else {
        memcpy(&tile->row[row], place, tile->bytes);
      }
    }
    length = memory.length;
  }
  saved[REG_RIP] += length;
}

__attribute__((constructor)) static void install(void) {
  const struct sigaction action = {.sa_sigaction = on_illegal_instruction, .sa_flags = SA_SIGINFO};
  sigaction(SIGILL, &action, NULL);
}

__attribute__((destructor)) static void check_release(void) {
  require(configured_threads == 0, "a thread has not released its tiles");
}
#endif
