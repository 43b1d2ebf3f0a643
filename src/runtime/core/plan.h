/* Runs a plan: calls of compiled routines, and actions between them. The compiler writes its
 * tables, and the same code runs them in the compiler's process and in an exported library.
 *
 * Every function that gives a status tells `tw_error` why it failed. */
#pragma once

#include "gpu/gpu.h"

#ifdef __cplusplus
extern "C" {
#endif

/* Statuses beside those of "core.h" and "gpu/gpu.h". */
enum { TW_BAD_ARGUMENT = -3, TW_CHECK_FAILED = -4, TW_STOPPED = -6 };

/* A call's values are its sizes, followed by one for each formula. All else names one by its place
 * in that list. */

typedef enum {
  TW_NUMBER, /* It is `a`. */
  TW_FOUND,  /* A size that an action sets. Until then it is `a`. */
  /* The others combine the earlier values `a` and `b`. */
  TW_ADD,
  TW_SUBTRACT,
  TW_MULTIPLY,
  TW_FLOOR_DIVIDE,
  TW_FLOOR_MODULO,
  TW_MIN,
  TW_MAX,
} tw_operator;

typedef struct {
  tw_operator op;
  bool is_found; /* It is such a size, or depends on one. */
  int64_t a;
  int64_t b;
} tw_formula;

typedef struct {
  const char* what;
  int32_t value;
  int64_t lo;
  int64_t hi;
} tw_limit;

/* A call fails if `margin` is negative. The message shows the sizes that it depends on. */
typedef struct {
  const char* what;
  int32_t margin;
  const int32_t* sizes;
  const char* const* names;
  int32_t size_count;
} tw_requirement;

/* Code for the sizes from `lo` to `hi`, of which there is one for each that its step gives. */
typedef struct {
  const int64_t* lo;
  const int64_t* hi;
  tw_entry prepare;
  tw_entry run;
  int32_t first_check; /* Where the messages of its checks begin among those of a step. */
  /* On a GPU, what the entries launch. */
  const char* image;
  const tw_gpu_function* functions;
  int32_t function_count;
} tw_variant;

typedef enum {
  TW_PARAMETER,
  TW_CONSTANT,
  TW_IN_ARENA,
  TW_IN_PACKED,
  TW_IN_STATE,
  TW_IN_SLOT, /* Memory for one tensor at a time, which grows as calls need. */
} tw_operand_kind;

typedef struct {
  tw_operand_kind kind;
  /* Which parameter, constant or slot, or else an offset. In the state, twice the number of a
   * tensor, and one more for its next value. */
  int64_t place;
  int64_t bytes; /* From an offset. */
} tw_operand;

typedef struct {
  const char* label;
  const char* const* checks;
  /* The first that holds the sizes runs. The last holds all, and its `prepare` packs for all. */
  int32_t first_variant;
  int32_t last_variant;
  const tw_operand* operands;
  int32_t operand_count;
  const int32_t* sizes;
  int32_t size_count;
  /* Unless it is negative, the step undoes a write to the state. It runs only after another has
   * failed, if at least so many had not. */
  int32_t undo_after;
} tw_step;

typedef enum {
  TW_RESERVE, /* Gives `slot` as many bytes as `value`. */
  TW_EXTEND,  /* The same, keeping what it holds. */
  TW_SWAP,    /* Exchanges `slot` with the slot `other`. */
  TW_READ,    /* Sets its one size to the integer in `slot`. */
  TW_ASSIGN,  /* Sets its sizes to the values `sources`, all at once. */
  TW_REQUIRE, /* Fails the call unless `requirement` is met. */
  TW_JUMP,    /* Unless `value` is positive, goes on at the action `other` and at `target_step`. */
  TW_SEED,    /* Writes the call's seed to `slot`. */
  TW_DELIVER, /* Copies as many bytes as `value` from `slot` to the parameter `other`. */
} tw_action_kind;

/* What a call does between two steps. */
typedef struct {
  tw_action_kind kind;
  int32_t step; /* The one that it comes before. */
  int32_t slot;
  int32_t other;
  int32_t value;
  int32_t target_step;
  const char* what;
  const tw_limit* sizes;
  const int32_t* sources;
  int32_t size_count;
  const int32_t* stale; /* The formulas that depend on its sizes, in order. */
  int32_t stale_count;
  const tw_requirement* requirement;
} tw_action;

/* A tensor that one call leaves for the next. */
typedef struct {
  const char* name;
  const int32_t* extents; /* The values that are its shape after a call. */
  int32_t rank;
  int32_t growing_axis; /* Or -1. */
  int64_t room;         /* If it grows in place, the extent of that axis in memory; else 0. */
  int64_t element_bytes;
  /* Calls read one and write the other, in turns. They are equal if it is changed in place. */
  int64_t offsets[2];
} tw_state_tensor;

typedef struct {
  const tw_state_tensor* tensors;
  int32_t tensor_count;
  int32_t length; /* The size that the growing axes have before a call, or -1. */
  int64_t bytes;
} tw_state_layout;

typedef struct {
  const void* data;
  int64_t bytes;
  bool used_by_run; /* If not, it is needed only while the plan is loaded. */
} tw_constant;

typedef struct tw_backend tw_backend;
extern const tw_backend tw_cpu_backend;
extern const tw_backend tw_gpu_backend;

typedef struct {
  const tw_backend* backend;
  tw_gpu_api api; /* Of a GPU. */

  int32_t size_count;
  const tw_formula* formulas;
  int32_t formula_count;
  const tw_limit* limits; /* They begin with the range of each size. */
  int32_t limit_count;
  const tw_requirement* requirements;
  int32_t requirement_count;
  const int32_t* const* extents; /* The values that are each parameter's shape. */
  int32_t parameter_count;

  const tw_variant* variants;
  int32_t variant_count;
  const tw_step* steps;
  int32_t step_count;
  const tw_action* actions; /* In order. */
  int32_t action_count;
  int32_t slot_count;
  const int32_t* packers; /* The steps whose `prepare` fills a part of the packed block. */
  int32_t packer_count;

  const tw_constant* constants;
  int32_t constant_count;
  const void* packed; /* The block, or null if it is to be made when the plan is loaded. */
  int64_t packed_bytes;
  int64_t arena_bytes;
  tw_state_layout state;
} tw_plan;

/* Given the sizes at the start of `values`, works out the rest and checks the limits and the
 * requirements. */
int32_t tw_plan_evaluate(const tw_plan* plan, int64_t* values);

/* Whether only running a call can tell the value. */
static inline bool tw_is_found(const tw_plan* plan, int32_t value) {
  return value >= plan->size_count && plan->formulas[value - plan->size_count].is_found;
}

typedef struct {
  int32_t threads; /* On the CPU. */
  int32_t device;  /* Which GPU. */
  /* Optional: each constant in that GPU's memory, which is then not copied there again. */
  void* const* resident;
  /* Optional, on the CPU: told of each packer that has finished, on whichever thread ran it. */
  void (*packed)(void* listener, const tw_step* packer);
  void* listener;
} tw_plan_options;

/* A plan that is ready to run, from many threads at once. */
typedef struct {
  const tw_plan* plan;
  const void* packed; /* The block, where the plan runs. */
} tw_instance;

/* The plan must outlive the instance. */
int32_t tw_plan_load(const tw_plan* plan, const tw_plan_options* options, tw_instance** instance);
void tw_plan_unload(tw_instance* instance);

typedef struct {
  const tw_gpu_tensor* tensors; /* One for each parameter. On the CPU only `data` counts. */
  int64_t* values;              /* The call changes those that it finds. */
  void* stream;
  double* step_seconds;           /* Optional. Each step's time is added. */
  struct tilewright_state* state; /* If the plan keeps any. */
  const uint64_t* seed;           /* Without one, the call draws its own. */
  /* An output with an extent that is found has no memory in `tensors`. This gives it some, as the
   * call ends, and tells `tw_error` if it cannot. */
  int32_t (*place)(void* listener, int32_t parameter, const int64_t* values, tw_gpu_tensor* tensor);
  bool (*should_stop)(void* listener); /* Optional. It is asked after each trip of a loop. */
  void* listener;
} tw_plan_call;

/* The tensors must fit the values. On the CPU it allocates only while it has too little. It
 * uses the memory of a state, and leaves the rest to `tw_state_run`. */
int32_t tw_plan_run(tw_instance* instance, const tw_plan_call* call);

#ifdef __cplusplus
}
#endif
