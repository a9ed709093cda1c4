/*
 * Waits for the sockets of a libcurl multi handle, and has it serve only those that are ready.
 * libcurl's own loop would ask the kernel about every connection again, whenever any is ready.
 */
#ifndef HR_REMOTE_HTTP_SOCKETS_H
#define HR_REMOTE_HTTP_SOCKETS_H

#include "base/array.h"
#include "remote/http/curl.h"

/* Zero at first. It must stay where it is until it is closed. */
struct hr_sockets {
    CURLM *multi;
    struct hr_array watched; /* of struct pollfd; an unused one has a negative descriptor */
    uint64_t arrivals;       /* libcurl's callbacks add one for each TLS record of a body */
};

/* False if there is no memory. */
bool hr_sockets_open(struct hr_sockets *sockets);
void hr_sockets_close(struct hr_sockets *sockets);

/* Sleeps until libcurl has something to do, for at most that many nanoseconds. */
void hr_sockets_wait(struct hr_sockets *sockets, uint64_t longest);

/* Has it done. libcurl's callbacks run in here. */
void hr_sockets_serve(struct hr_sockets *sockets);

#endif
