/* What the process has lately heard from a hub, for all the objects of an account. Thread-safe. */
#ifndef HR_REMOTE_STORES_HUB_ACCOUNT_H
#define HR_REMOTE_STORES_HUB_ACCOUNT_H

#include "remote/stores/hub/hub.h"

/* When the rate limit lets the exchange go on, or 0. */
uint64_t hr_hub_limit_end(const struct hr_exchange *exchange);

/* Takes any reply. For a limit that says when it ends, gives HR_ASK_AGAIN or an error.
 */
int hr_hub_heed_limit(struct hr_exchange *exchange);

/* Notes whether the hub has just named the object's commit, and so can be asked about its files. */
void hr_hub_note_commit(const struct hr_hub *hub, bool is_from_hub);
bool hr_hub_has_named_commit(const struct hr_hub *hub);

#endif
