/* A call holds its launches back until it has to wait, or ends. A row of them that an earlier call
 * made too then starts as one graph, in which only those whose sizes or addresses differ are
 * changed. */
#pragma once

#include "driver.h"

/* Fewer launches start as fast one by one. */
enum { TW_SHORTEST_GRAPH = 4 };

/* Launches, one after another, each with copies of all that it points to. It starts as zeros. */
typedef struct {
  char* records;
  size_t bytes;
  size_t room;
  int32_t count;
} tw_row;

typedef struct tw_replay tw_replay;

/* The latest rows of one plan. It starts as zeros. */
typedef struct {
  pthread_mutex_t mutex;
  tw_replay* first;
} tw_replays;

int32_t tw_hold_launch(tw_row* row, const tw_launch* launch);

/* These are called between `tw_gpu_enter` and `tw_gpu_leave`. */

/* Adds the row to the queue, and empties it. */
int32_t tw_start_row(tw_replays* replays, tw_queue queue, tw_row* row);
void tw_forget_replays(tw_replays* replays, const tw_gpu* gpu);
