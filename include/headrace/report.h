/* What a transfer did, and why. */
#ifndef HEADRACE_REPORT_H
#define HEADRACE_REPORT_H

#include "common.h"

typedef enum hr_route {
    HR_ROUTE_BUFFERED = 0, /* through the page cache */
    HR_ROUTE_ODIRECT = 1,  /* with O_DIRECT */
} hr_route;

/* Fixed, so that new routes and reasons leave the layout alone. */
#define HR_MAX_ROUTES 16
#define HR_MAX_REASONS 8
#define HR_REASON_MAX 200

/* The caller owns it, and starts it with HR_REPORT_INIT. */
typedef struct hr_report {
    size_t size;                    /* sizeof(hr_report) */
    uint64_t nbytes;                /* moved; a read's is short at the end of the file */
    double seconds;                 /* from the call to completion */
    uint64_t routes[HR_MAX_ROUTES]; /* bytes by hr_route; they add up to nbytes */
    uint64_t staged_bytes;          /* passed through staging memory; the rest moved in place */
    uint64_t io_uring_bytes;        /* moved by io_uring */
    size_t reason_count;
    char reasons[HR_MAX_REASONS][HR_REASON_MAX]; /* sentences: why these routes */
} hr_report;

/* clang-format off */
#define HR_REPORT_INIT {sizeof(hr_report), 0, 0, {0}, 0, 0, 0, {{0}}}
/* clang-format on */

/* The static name of a route, or NULL if there is none with that number. Thread-safe. */
HR_API const char *hr_route_name(int route);

#endif
