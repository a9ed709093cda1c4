/* Each sets and returns an error that names its cause in the hub's terms. */
#ifndef HR_REMOTE_STORES_HUB_FAILURE_H
#define HR_REMOTE_STORES_HUB_FAILURE_H

#include "remote/stores/hub/hub.h"

/* For the exchange's reply, which is a refusal by the hub itself. */
int hr_hub_fail_refused(const struct hr_exchange *exchange);

/* For the object's `known_error`. */
int hr_hub_fail_known(const struct hr_hub *hub);

int hr_hub_fail_offline(void);
int hr_hub_fail_limited(uint64_t seconds);
int hr_hub_fail_no_commit(void);

#endif
