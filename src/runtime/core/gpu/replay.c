#include "replay.h"

#include <stdlib.h>
#include <string.h>

/* A plan has a row between any two waits, for each choice of its variants and each stream. */
enum { kMostReplays = 128 };

/* Its buffers and then its scalars follow it. */
typedef struct {
  const tw_gpu_function* function;
  void* handle;
  void* status;
  int64_t grid[3];
} record;

struct tw_replay {
  tw_row row;       /* As the graph has it. */
  void* graph;      /* Null until the row has come twice. */
  uintptr_t stream; /* A graph's runs wait for one another, so streams share none. */
  tw_replay* next;
};

static size_t bytes_of(const tw_gpu_function* function) {
  return sizeof(record) + function->buffers * sizeof(tw_gpu_slice) +
         function->scalars * sizeof(int64_t);
}

static record* record_at(const tw_row* row, size_t place) {
  return (record*)(row->records + place);
}

static tw_launch launch_of(const record* held) {
  const tw_gpu_slice* buffers = (const tw_gpu_slice*)(held + 1);
  return (tw_launch){held->function,
                     held->handle,
                     held->grid,
                     buffers,
                     (const int64_t*)(buffers + held->function->buffers),
                     held->status};
}

int32_t tw_hold_launch(tw_row* row, const tw_launch* launch) {
  const tw_gpu_function* function = launch->function;
  const size_t end = row->bytes + bytes_of(function);
  if (end > row->room) {
    char* larger = realloc(row->records, 4 * end);
    if (!larger) return tw_no_host_memory();
    row->records = larger;
    row->room = 4 * end;
  }
  record* held = record_at(row, row->bytes);
  const int64_t* grid = launch->grid;
  *held = (record){function, launch->handle, launch->status, {grid[0], grid[1], grid[2]}};
  tw_gpu_slice* buffers = (tw_gpu_slice*)(held + 1);
  int64_t* scalars = (int64_t*)(buffers + function->buffers);
  for (int32_t i = 0; i < function->buffers; ++i) buffers[i] = launch->buffers[i];
  for (int32_t i = 0; i < function->scalars; ++i) scalars[i] = launch->scalars[i];
  row->bytes = end;
  ++row->count;
  return TW_OK;
}

static int32_t start_each(tw_queue queue, const tw_row* row) {
  for (size_t at = 0; at < row->bytes; at += bytes_of(record_at(row, at)->function)) {
    const tw_launch launch = launch_of(record_at(row, at));
    TW_TRY(queue.gpu->driver->launch(queue, &launch));
  }
  return TW_OK;
}

static bool has_same_functions(const tw_row* a, const tw_row* b) {
  if (a->bytes != b->bytes) return false;
  for (size_t at = 0; at < a->bytes; at += bytes_of(record_at(a, at)->function)) {
    if (record_at(a, at)->handle != record_at(b, at)->handle) return false;
  }
  return true;
}

static uintptr_t stream_of(tw_queue queue) {
  return queue.stream == TW_THREADS_STREAM ? (uintptr_t)pthread_self() : (uintptr_t)queue.stream;
}

static void forget(tw_replay* replay, const tw_driver* driver) {
  if (replay->graph) driver->forget_graph(replay->graph);
  free(replay->row.records);
  free(replay);
}

/* Moves the replay of those functions to the front. If there is none, it makes room for one. */
static tw_replay* find_replay(tw_replays* replays, tw_queue queue, const tw_row* row) {
  int32_t passed = 0;
  for (tw_replay** link = &replays->first; *link; link = &(*link)->next) {
    tw_replay* replay = *link;
    const bool is_same =
        replay->stream == stream_of(queue) && has_same_functions(&replay->row, row);
    if (!is_same && ++passed < kMostReplays) continue;
    *link = replay->next;
    if (!is_same) {
      forget(replay, queue.gpu->driver);
      return NULL;
    }
    replay->next = replays->first;
    return replays->first = replay;
  }
  return NULL;
}

static void remember(tw_replays* replays, tw_queue queue, const tw_row* row) {
  tw_replay* made = malloc(sizeof *made);
  char* records = made ? malloc(row->bytes) : NULL;
  if (!records) {
    free(made);
    return;
  }
  *made =
      (tw_replay){{memcpy(records, row->records, row->bytes), row->bytes, row->bytes, row->count},
                  .stream = stream_of(queue),
                  .next = replays->first};
  replays->first = made;
}

static void make_graph(tw_replay* replay, const tw_driver* driver) {
  const tw_row* row = &replay->row;
  tw_launch* launches = calloc(row->count, sizeof *launches);
  if (!launches) return;
  size_t at = 0;
  for (int32_t i = 0; i < row->count; at += bytes_of(launches[i++].function)) {
    launches[i] = launch_of(record_at(row, at));
  }
  replay->graph = driver->make_graph(launches, row->count);
  free(launches);
}

static int32_t start_again(tw_replays* replays, tw_queue queue, const tw_row* row) {
  const tw_driver* driver = queue.gpu->driver;
  tw_replay* replay = find_replay(replays, queue, row);
  if (!replay) remember(replays, queue, row);
  if (replay && !replay->graph) make_graph(replay, driver);
  if (!replay || !replay->graph) return start_each(queue, row);
  size_t at = 0;
  for (int32_t i = 0; i < row->count; ++i) {
    const record* now = record_at(row, at);
    const size_t bytes = bytes_of(now->function);
    if (memcmp(now, record_at(&replay->row, at), bytes) != 0) {
      const tw_launch launch = launch_of(now);
      TW_TRY(driver->change_graph(replay->graph, i, &launch));
      memcpy(record_at(&replay->row, at), now, bytes);
    }
    at += bytes;
  }
  return driver->start_graph(queue, replay->graph);
}

int32_t tw_start_row(tw_replays* replays, tw_queue queue, tw_row* row) {
  int32_t status = TW_OK;
  /* Callers do not wait for one another. */
  if (row->count >= TW_SHORTEST_GRAPH && pthread_mutex_trylock(&replays->mutex) == 0) {
    status = start_again(replays, queue, row);
    pthread_mutex_unlock(&replays->mutex);
  } else {
    status = start_each(queue, row);
  }
  row->bytes = 0;
  row->count = 0;
  return status;
}

void tw_forget_replays(tw_replays* replays, const tw_gpu* gpu) {
  for (tw_replay* next = NULL; replays->first; replays->first = next) {
    next = replays->first->next;
    forget(replays->first, gpu->driver);
  }
}
