/* Finds a storage account's server and its keys, in the options and the environment. */
#ifndef HR_REMOTE_STORES_AZURE_ACCOUNT_H
#define HR_REMOTE_STORES_AZURE_ACCOUNT_H

#include "remote/http/access.h"

/* At most one of `key` and `sas` is set. */
struct hr_azure_account {
    char name[64];
    char endpoint[512];  /* with no final slash */
    char key[256];       /* in base64 */
    char sas[4096];      /* a query, without its question mark */
    bool are_keys_given; /* they are from an option, not from the environment */
};

/* Whether it is an account's Blob service in one of Azure's clouds. */
bool hr_azure_is_blob_host(const char *host, size_t length);

/* `host` is the one in the URL, such as account.dfs.core.windows.net, and may be empty. */
int hr_azure_find_account(const hr_remote *access, const char *host, size_t length,
                          struct hr_azure_account *account);

#endif
