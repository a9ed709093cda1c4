/* Signs a request with an account's key, which Azure calls Shared Key authorization. */
#ifndef HR_REMOTE_STORES_AZURE_SHARED_KEY_H
#define HR_REMOTE_STORES_AZURE_SHARED_KEY_H

#include "remote/stores/azure/account.h"

/* Fails unless the account's key can sign. */
int hr_azure_check_key(const struct hr_azure_account *account);

/*
 * Adds the date and the signature to all the other headers of a GET. The URL's parameters must be
 * in lower case, and sorted by name.
 */
int hr_azure_sign(const struct hr_azure_account *account, const char *url, struct hr_text *headers);

#endif
