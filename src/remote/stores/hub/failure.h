/* Errors that name their cause in the hub's terms. */
#ifndef HR_REMOTE_STORES_HUB_FAILURE_H
#define HR_REMOTE_STORES_HUB_FAILURE_H

#include "remote/stores/hub/hub.h"

/* Restates the thread's error, which is for the hub's own refusal of the exchange. */
void hr_hub_blame_request(const struct hr_exchange *exchange);

/* The same for a target's refusal. */
void hr_hub_blame_target(void);

/* Restates the thread's error, for a file that only the cache can say is missing. */
int hr_hub_fail_uncached(void);

/* For the object's `known_error`. */
int hr_hub_fail_known(const struct hr_hub *hub);

int hr_hub_fail_offline(void);
int hr_hub_fail_limited(uint64_t seconds);
int hr_hub_fail_no_commit(void);

#endif
