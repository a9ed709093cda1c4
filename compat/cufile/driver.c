/* Opening and closing the driver. Headrace needs neither, so they only count and check. */
#include <pthread.h>

#include "registry.h"

/* The release whose calls are all here. */
#define CUFILE_VERSION 1170

enum demand {
    NO_DEMAND,
    ALWAYS_GDS,
    NEVER_GDS,
    DEMAND_COUNT
};

static struct {
    pthread_mutex_t lock;
    long use_count;
    enum demand demand;
    hr_override *overrides[DEMAND_COUNT]; /* never freed, since a call may be using one */
} driver = {.lock = PTHREAD_MUTEX_INITIALIZER};

void lock_driver(void)
{
    pthread_mutex_lock(&driver.lock);
}

void unlock_driver(void)
{
    pthread_mutex_unlock(&driver.lock);
}

__attribute__((constructor)) static void hold_lock_across_forks(void)
{
    pthread_atfork(lock_driver, unlock_driver, unlock_driver);
}

bool driver_is_open(void)
{
    return driver.use_count > 0;
}

static int make_override(enum demand demand)
{
    if (demand == NO_DEMAND || driver.overrides[demand] != NULL) {
        return 0;
    }
    hr_override *override;
    int rc = hr_override_new(NULL, &override);
    if (rc < 0) {
        return rc;
    }
    driver.overrides[demand] = override;
    return demand == ALWAYS_GDS ? hr_override_set(override, "require_gds", "true")
                                : hr_override_set(override, "compat_mode", "on");
}

static CUfileError_t start(void)
{
    if (bool_parameter(CUFILE_PARAM_FORCE_COMPAT_MODE)) {
        driver.demand = NEVER_GDS;
    } else {
        driver.demand =
            bool_parameter(CUFILE_PARAM_PROPERTIES_ALLOW_COMPAT_MODE) ? NO_DEMAND : ALWAYS_GDS;
    }
    if (make_override(driver.demand) < 0) {
        return refuse_as_library(CU_FILE_INTERNAL_ERROR);
    }
    char value[HR_SETTING_VALUE_MAX];
    for (size_t i = 0; hr_setting_name(i) != NULL; i++) {
        if (hr_setting_get(NULL, hr_setting_name(i), value) < 0) {
            return refuse(CU_FILE_DRIVER_INVALID_PROPS, hr_last_error()->message);
        }
    }
    driver.use_count = 1;
    return OK;
}

CUfileError_t use_driver(hr_options *options)
{
    CUfileError_t status = driver_is_open() ? OK : start();
    if (options != NULL) {
        options->override = driver.overrides[driver.demand];
    }
    return status;
}

CUfileError_t cuFileDriverOpen(void)
{
    lock_driver();
    driver.use_count += driver_is_open();
    CUfileError_t status = use_driver(NULL);
    unlock_driver();
    return status;
}

/* Transfers hold their own references, so those in flight go on. */
static CUfileError_t close_driver(bool is_counted)
{
    struct registries taken = {0};
    lock_driver();
    bool was_open = driver_is_open();
    driver.use_count = was_open && is_counted ? driver.use_count - 1 : 0;
    if (!driver_is_open()) {
        taken = registries_take();
    }
    unlock_driver();
    close_unlocked_files();
    registries_free(taken);
    return was_open ? OK : refuse(CU_FILE_DRIVER_NOT_INITIALIZED, "the driver is not open");
}

CUfileError_t cuFileDriverClose_v2(void)
{
    return close_driver(true);
}

/* For programs from before the header renamed it. */
CUfileError_t close_for_all(void) EXPORTED_AS(cuFileDriverClose);
CUfileError_t close_for_all(void)
{
    return close_driver(false);
}

long cuFileUseCount(void)
{
    lock_driver();
    long count = driver.use_count;
    unlock_driver();
    return count;
}

CUfileError_t cuFileGetVersion(int *version)
{
    if (version == NULL) {
        return refuse(CU_FILE_INVALID_VALUE, "the place for the version is NULL");
    }
    *version = CUFILE_VERSION;
    return OK;
}
