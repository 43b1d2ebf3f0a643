// The program `tilewright-worker`, in which the tuner runs its candidates.
#include "tune/worker.h"

int main() { return tw::worker_main(); }
