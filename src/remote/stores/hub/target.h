/*
 * The hub redirects a request for a large file to a signed URL, its target. A target expires, and
 * one that was asked for with a Range header serves that range alone. Each request to the hub
 * counts against its rate limit, so a file's requests share one target. All are thread-safe.
 */
#ifndef HR_REMOTE_STORES_HUB_TARGET_H
#define HR_REMOTE_STORES_HUB_TARGET_H

#include "remote/stores/hub/hub.h"

/* False if the exchange should wait for the target that another is asking for. */
bool hr_target_may_ask(const struct hr_exchange *exchange);

bool hr_target_comes_by_head(const struct hr_exchange *exchange);

/* For a HEAD request that has brought no redirect. */
void hr_target_give_up_head(const struct hr_exchange *exchange);

/* For a reply with the file's bytes. `is_from_target` is false if the hub has served them itself.
 */
void hr_target_take_success(const struct hr_exchange *exchange, bool is_from_target);

/* False if the reply has another ETag than the last one, although it is from the same URL. */
bool hr_target_keeps_etag(const struct hr_exchange *exchange);

/* For a target's refusal. True if the hub should be asked for another. */
bool hr_target_take_refusal(struct hr_exchange *exchange);

/* For an exchange that ends in an error, so that no other waits for it. */
void hr_target_stop_asking(const struct hr_exchange *exchange);

#endif
