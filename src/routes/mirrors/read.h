/* The route of a file that has mirrors: a server, its cache, or replicas. */
#ifndef HR_ROUTES_MIRRORS_READ_H
#define HR_ROUTES_MIRRORS_READ_H

#include "routes/route.h"

/* Starts to deal out the plan's chunks, which makes the route's state. */
int hr_mirrors_start(struct hr_transfer *transfer);

/* The route's take_turn. False once every chunk is delivered, or the call has stopped. */
bool hr_mirrors_take_turn(struct hr_transfer *transfer);

/* Frees the state. Returns a bit for each mirror that has delivered any byte. */
unsigned hr_mirrors_stop(struct hr_transfer *transfer);

/* Then checks the version of each of those whose replies could not show it. It may read all again.
 */
int hr_mirrors_confirm(struct hr_transfer *transfer, unsigned have_delivered);

/* Says in the report why a replica or the cache was left out. Thread-safe. */
void hr_mirrors_note_trouble(const struct hr_transfer *transfer, const char *clause);

#endif
