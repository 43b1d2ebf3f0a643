#include "team.h"

#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>

#include "processor.h"
#include "worker.h"

/* A team is inspected only by another caller who holds the lock. */
enum { kResting, kRunning, kInspected };

/* So often a caller's affinity and needs are found out again. */
enum { kSurveyNanoseconds = 10000000 };

static struct {
  pthread_mutex_t lock;
  tw_team* teams;
  tw_thread* idle;
  pthread_key_t own_team;
  bool has_key;
} pool = {PTHREAD_MUTEX_INITIALIZER};

static bool start_using(tw_team* team, uint32_t use) {
  uint32_t resting = kResting;
  return atomic_compare_exchange_strong(&team->use, &resting, use);
}

static void stop_using(tw_team* team) {
  atomic_store_explicit(&team->use, kResting, memory_order_release);
}

/* Under the lock. */

static void shrink(tw_team* team, int32_t size) {
  while (team->size > most(size, 1)) {
    tw_thread* thread = team->members[--team->size];
    thread->next = pool.idle;
    pool.idle = thread;
  }
}

static void disband(tw_team* team) {
  if (team->size == 0) return;
  shrink(team, 1);
  team->size = 0;
  tw_team** link = &pool.teams;
  while (*link != team) link = &(*link)->next;
  *link = team->next;
}

/* It takes idle threads that last worked in the caller's domain, then any, and then new ones. */
static void grow(tw_team* team, int32_t size) {
  if (team->size >= size) return;
  const int32_t old_size = team->size;
  const int32_t domain = tw_cache_domain(team->cpu);
  for (int takes_any = 0; takes_any < 2; ++takes_any) {
    for (tw_thread** link = &pool.idle; *link && team->size < size;) {
      tw_thread* thread = *link;
      if (takes_any || thread->domain == domain) {
        *link = thread->next;
        team->members[team->size++] = thread;
      } else {
        link = &thread->next;
      }
    }
  }
  while (team->size < size && (team->members[team->size] = tw_thread_start())) ++team->size;
  for (int32_t seat = old_size; seat < team->size; ++seat) {
    team->seating.domains[seat] = (tw_seat_span){(uint16_t)old_size, (uint16_t)team->size};
  }
  team->has_moved = true;
}

static bool are_rivals(const tw_team* a, const tw_team* b) {
  if (a == b) return false;
  if (a->affinity.hash == b->affinity.hash) return true;
  for (int i = 0; i < TW_MAX_CPUS / 64; ++i) {
    if (a->affinity.set.words[i] & b->affinity.set.words[i]) return true;
  }
  return false;
}

/* Returns how many teams are left. */
static int32_t disband_unused(int64_t now) {
  int32_t left = 0;
  for (tw_team *team = pool.teams, *next; team; team = next) {
    next = team->next;
    if (start_using(team, kInspected)) {
      if (now - team->last_used > TW_PATIENCE_NANOSECONDS) disband(team);
      stop_using(team);
    }
    left += team->size > 0;
  }
  return left;
}

/* Each team is due an equal share of the processors, and may have what the others do not want. One
 * that has more gives it up here if it is resting, and else when it next looks. Nobody waits for
 * that, since its region may be long: until then the system shares out the time. */
static int32_t settle_size(const tw_team* team) {
  /* Whoever asks for more threads than the process has processors gets them. */
  const int32_t allowed = tw_within_quota(team->affinity.count);
  const int32_t processors = team->affinity.is_own ? allowed : most(allowed, team->wanted);
  int32_t callers = 1;
  int32_t unused = processors;
  for (const tw_team* other = pool.teams; other; other = other->next) {
    if (!are_rivals(team, other)) continue;
    ++callers;
    unused -= other->size;
  }
  const int32_t share = most(processors / callers, 1);
  const int32_t due = least(team->wanted, share);

  int32_t unwanted = processors;
  for (tw_team* other = pool.teams; other; other = other->next) {
    if (!are_rivals(team, other)) continue;
    const int32_t surplus = least(other->size - share, due - unused);
    if (surplus > 0 && start_using(other, kInspected)) {
      shrink(other, other->size - surplus);
      stop_using(other);
      unused += surplus;
    }
    unwanted -= most(other->size, least(other->wanted, share));
  }
  return most(least(team->wanted, unwanted), due);
}

static int32_t look_around(tw_team* team, int64_t now) {
  if (team->size == 0) {
    team->size = 1;
    team->next = pool.teams;
    pool.teams = team;
  }
  /* With many callers each looks less often, so that they do not queue for the lock. */
  team->next_look = now + (int64_t)TW_PATIENCE_NANOSECONDS * (1 + disband_unused(now) / 4);
  return settle_size(team);
}

/* Outside the lock. */

static void read_affinity(tw_affinity* affinity) {
  tw_cpu_set of_process;
  tw_os_process_cpus(&of_process);
  affinity->count = tw_os_allowed_cpus(&affinity->set);
  affinity->is_own = memcmp(&affinity->set, &of_process, sizeof of_process) != 0;
  affinity->hash = 0;
  for (int i = 0; i < TW_MAX_CPUS / 64; ++i) {
    affinity->hash = (affinity->hash ^ affinity->hash >> 29) * 0x9e3779b97f4a7c15;
    affinity->hash += affinity->set.words[i];
  }
}

static void regroup(tw_team* team, int32_t size, int32_t cpu) {
  const int64_t now = tw_nanoseconds();
  if (team->size == 0) team->largest = size;
  const bool surveys = now >= team->next_survey;
  tw_affinity affinity;
  const bool has_read = surveys || cpu != team->cpu;
  if (has_read) read_affinity(&affinity);
  if (cpu != team->cpu && tw_cache_domain(cpu) != tw_cache_domain(team->cpu)) {
    team->has_moved = true;
  }
  team->cpu = cpu;

  pthread_mutex_lock(&pool.lock);
  /* OpenMP and benchmarks pin the first thread, and do not mean its team to share its processor. */
  const bool pins_first_thread = has_read && affinity.count == 1 && !affinity.is_own;
  if (has_read && !(pins_first_thread && team->affinity.count > 1)) team->affinity = affinity;
  team->wanted = surveys || team->size == 0 ? team->largest : most(team->wanted, size);
  const int32_t settled = look_around(team, now);
  team->has_surplus = false;
  shrink(team, settled);
  grow(team, settled);
  pthread_mutex_unlock(&pool.lock);
  if (surveys) {
    team->largest = size;
    team->next_survey = now + kSurveyNanoseconds;
  }
}

/* Seats the threads of each cache domain side by side, and those of the caller's first. Where they
 * run is left to the system, which knows of other processes and of processors that share a core. */
static void seat_by_domain(tw_team* team) {
  team->has_moved = false;
  const int32_t own = tw_cache_domain(team->cpu);
  int16_t keys[TW_MAX_TEAM] = {-1};
  for (int32_t seat = 1; seat < team->size; ++seat) {
    tw_thread* thread = team->members[seat];
    const int32_t domain = thread->domain;
    const int16_t key = (int16_t)(domain == own ? -1 : domain);
    int32_t place = seat;
    for (; keys[place - 1] > key; --place) {
      keys[place] = keys[place - 1];
      team->members[place] = team->members[place - 1];
    }
    keys[place] = key;
    team->members[place] = thread;
  }
  for (int32_t start = 0, end = 0; start < team->size; start = end) {
    while (end < team->size && keys[end] == keys[start]) ++end;
    for (int32_t seat = start; seat < end; ++seat) {
      team->seating.domains[seat] = (tw_seat_span){(uint16_t)start, (uint16_t)end};
    }
  }
}

/* The three arrays are one block, which starts with the seats. */
static bool make_room(tw_team* team, int32_t room) {
  const size_t used = room * (sizeof(tw_seat) + sizeof(void*) + sizeof(tw_seat_span));
  const size_t bytes = (used + alignof(tw_seat) - 1) / alignof(tw_seat) * alignof(tw_seat);
  tw_seat* seats = aligned_alloc(alignof(tw_seat), bytes);
  if (!seats) return false;
  memset(seats, 0, bytes);
  tw_thread** members = (tw_thread**)(seats + room);
  for (int32_t seat = 1; seat < team->size; ++seat) members[seat] = team->members[seat];
  free(team->seating.seats);
  team->seating = (tw_seating){seats, (tw_seat_span*)(members + room)};
  team->members = members;
  team->room = room;
  team->has_moved = true;
  return true;
}

static void end_team(void* argument) {
  tw_team* team = argument;
  pthread_mutex_lock(&pool.lock);
  disband(team);
  pthread_mutex_unlock(&pool.lock);
  free(team->seating.seats);
  free(team);
}

/* A child of `fork` has none of the threads. It starts its own when it needs them. */
static void forget_threads(void) {
  pthread_mutex_init(&pool.lock, NULL);
  pool.teams = NULL;
  pool.idle = NULL;
  tw_team* team = pool.has_key ? pthread_getspecific(pool.own_team) : NULL;
  if (!team) return;
  team->size = 0;
  stop_using(team);
}

static void open_pool(void) {
  pool.has_key = pthread_key_create(&pool.own_team, end_team) == 0;
  pthread_atfork(NULL, NULL, forget_threads);
}

void tw_pool_watch_forks(void) {
  static pthread_once_t once = PTHREAD_ONCE_INIT;
  pthread_once(&once, open_pool);
}

static tw_team* own_team(void) {
  tw_pool_watch_forks();
  if (!pool.has_key) return NULL;
  tw_team* team = pthread_getspecific(pool.own_team);
  if (team) return team;
  team = aligned_alloc(alignof(tw_team), sizeof *team);
  if (!team) return NULL;
  *team = (tw_team){.use = kResting};
  if (pthread_setspecific(pool.own_team, team) == 0) return team;
  free(team);
  return NULL;
}

tw_team* tw_team_enter(int32_t size) {
  tw_team* team = own_team();
  if (!team) return NULL;
  if (!start_using(team, kRunning)) {
    pthread_mutex_lock(&pool.lock); /* Any inspection has ended by then. */
    const bool started = start_using(team, kRunning);
    pthread_mutex_unlock(&pool.lock);
    if (!started) return NULL;
  }
  if (size > team->room && !make_room(team, size)) {
    stop_using(team);
    return NULL;
  }
  team->largest = most(team->largest, size);
  const int32_t cpu = tw_os_cpu();
  /* A team that is large enough can go by an older time. */
  const int64_t now = team->size < size ? tw_nanoseconds() : team->last_used;
  if (team->size == 0 || size > team->wanted || team->has_surplus || cpu != team->cpu ||
      now >= team->next_look) {
    regroup(team, size, cpu);
  }
  if (atomic_load_explicit(&team->has_moved, memory_order_relaxed)) seat_by_domain(team);
  if (++team->loop_number == 0) {
    memset(team->seating.seats, 0, team->room * sizeof(tw_seat));
    team->loop_number = 1;
  }
  return team;
}

void tw_team_recruit(tw_team* team) {
  const int64_t now = tw_nanoseconds();
  if (now < team->next_look) return;
  pthread_mutex_lock(&pool.lock);
  const int32_t settled = look_around(team, now);
  team->has_surplus = settled < team->size;
  grow(team, settled);
  pthread_mutex_unlock(&pool.lock);
}

void tw_team_leave(tw_team* team) {
  team->last_used = tw_nanoseconds();
  stop_using(team);
}
