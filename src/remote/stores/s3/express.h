/* The sessions of S3 Express, whose keys sign every request to a directory bucket. */
#ifndef HR_REMOTE_STORES_S3_EXPRESS_H
#define HR_REMOTE_STORES_S3_EXPRESS_H

#include "remote/http/object.h"

/*
 * Replaces the keys with those of the session that the process shares for them and this bucket.
 * Thread-safe. Returns 0, HR_KEYS_PENDING, or the error that CreateSession met.
 */
int hr_express_trade_keys(const struct hr_object *object, const struct hr_settings *settings,
                          struct hr_key_claim *claim, hr_credentials *keys);

#endif
