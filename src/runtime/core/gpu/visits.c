#include "visits.h"

#include <stdlib.h>

#include "driver.h"

struct tw_visit {
  void* stream;
  pthread_t thread;
  void* event;
  tw_visit* next;
};

/* The queue's own, or else one that is over, or else a new one. */
static tw_visit* find_visit(tw_visits* visits, tw_queue queue) {
  const bool is_by_thread = queue.stream == TW_THREADS_STREAM;
  for (tw_visit* own = visits->first; own; own = own->next) {
    if (own->stream == queue.stream &&
        (!is_by_thread || pthread_equal(own->thread, pthread_self())))
      return own;
  }
  for (tw_visit* own = visits->first; own; own = own->next) {
    if (!own->event || queue.gpu->driver->has_passed(own->event, false)) return own;
  }
  tw_visit* made = calloc(1, sizeof *made);
  if (!made) return NULL;
  made->next = visits->first;
  return visits->first = made;
}

int32_t tw_note_visit(tw_visits* visits, tw_queue queue) {
  const tw_driver* driver = queue.gpu->driver;
  if (!driver->note || driver->is_capturing(queue)) return TW_OK;
  pthread_mutex_lock(&visits->mutex);
  tw_visit* visit = find_visit(visits, queue);
  if (visit) {
    visit->stream = queue.stream;
    visit->thread = pthread_self();
  }
  const int32_t status = visit ? driver->note(queue, &visit->event) : tw_no_host_memory();
  pthread_mutex_unlock(&visits->mutex);
  return status;
}

void tw_end_visits(tw_visits* visits, tw_gpu* gpu) {
  if (!gpu->driver->note) gpu->driver->wait_for_all(gpu);
  for (tw_visit* next = NULL; visits->first; visits->first = next) {
    tw_visit* visit = visits->first;
    if (visit->event) {
      gpu->driver->has_passed(visit->event, true);
      gpu->driver->forget(visit->event);
    }
    next = visit->next;
    free(visit);
  }
}
