/* The public calls that register GPU memory. */
#include "base/error.h"
#include "base/settings.h"
#include "cufile/platform.h"
#include "cufile/registry.h"
#include "cufile/session.h"
#include "gpu/memory.h"

/* Returns 1 if calls under these settings would use cuFile, which is then open. */
static int open_if_wanted(const struct hr_settings *settings, const struct hr_context *context)
{
    if (settings->compat_mode == HR_COMPAT_ON) {
        return 0;
    }
    if (settings->compat_mode == HR_COMPAT_OFF) {
        int rc = hr_cufile_open(context);
        return rc < 0 ? rc : 1;
    }
    const struct hr_gds_platform *platform = hr_gds_platform();
    return platform->ban == NULL && platform->lack == NULL && hr_cufile_open(context) == 0;
}

int hr_register(void *buffer, size_t size, const hr_override *override,
                hr_registration **registration)
{
    if (registration == NULL || (buffer == NULL && size > 0)) {
        return hr_fail_argument("cannot register: the buffer or the result's address is NULL");
    }
    *registration = NULL;
    struct hr_settings settings;
    struct hr_memory memory;
    int rc = hr_settings_resolve(override, &settings);
    if (rc == 0) {
        rc = hr_memory_identify(buffer, size, &memory);
    }
    if (rc != 0 || memory.kind != HR_MEMORY_GPU) {
        return rc;
    }
    rc = open_if_wanted(&settings, memory.context);
    return rc < 0 ? rc : hr_registry_add(memory.context, buffer, size, rc == 1, registration);
}

void hr_deregister(hr_registration *registration)
{
    if (registration != NULL) {
        hr_registry_remove(registration);
    }
}
