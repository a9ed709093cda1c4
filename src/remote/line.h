/*
 * Runs many exchanges at once, for one thread at a time. A line keeps its connections open between
 * uses, so the process keeps its idle lines.
 */
#ifndef HR_REMOTE_LINE_H
#define HR_REMOTE_LINE_H

#include "remote/exchange.h"
#include "remote/vigil.h"

struct hr_line {
    uint64_t slept; /* nanoseconds spent waiting for servers; its holder may reset it */
    unsigned count; /* of exchanges that are not over */

    /* The line's own. */
    CURLM *multi;
    struct hr_list exchanges;
    struct hr_list link;
    unsigned peak;
    unsigned limit;
    long buffer_size;
    char server[64];
};

/* How many requests the process may have in flight. */
unsigned hr_connection_limit(const struct hr_settings *settings);

/* Gives one that has been to the object's server, if any has. */
int hr_line_take(const struct hr_object *object, const struct hr_settings *settings,
                 struct hr_line **line);

/* Abandons its exchanges. Ignores NULL. */
void hr_line_return(struct hr_line *line);

/* Whether the limit allows another exchange. It always allows a line's first. */
bool hr_line_has_room(const struct hr_line *line);

void hr_line_add(struct hr_line *line, struct hr_exchange *exchange);

/* Waits for news up to the deadline, and acts on it. An exchange that is over leaves the line. */
void hr_line_run(struct hr_line *line, uint64_t deadline);

/* Ends one that is not over, as cancelled. */
void hr_line_abandon(struct hr_line *line, struct hr_exchange *exchange);

/* -ECHILD in a child that the check forked, which must leave the line alone. */
int hr_vigil_check(const struct hr_vigil *vigil);

/* Runs one exchange to its end on a line of its own. */
int hr_exchange_run(struct hr_exchange *exchange, const struct hr_vigil *vigil);

#endif
