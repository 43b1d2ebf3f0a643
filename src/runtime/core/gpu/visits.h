/* The streams in which a plan's calls may still be running. Waiting for the whole device instead
 * would end the capture of a graph, and a plan may be collected during anyone's. */
#pragma once

#include <pthread.h>

#include "gpu.h"

typedef struct tw_visit tw_visit;

/* It starts as zeros. */
typedef struct {
  pthread_mutex_t mutex;
  tw_visit* first;
} tw_visits;

/* Both are called between `tw_gpu_enter` and `tw_gpu_leave`. */

/* Counts the work that is in the queue now. */
int32_t tw_note_visit(tw_visits* visits, tw_queue queue);
/* Waits for all that was counted. */
void tw_end_visits(tw_visits* visits, tw_gpu* gpu);
