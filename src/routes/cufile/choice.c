#include "routes/cufile/choice.h"

#include <stdio.h>
#include <string.h>

#include "cufile/platform.h"
#include "cufile/session.h"

#define COMPAT_MODE_ON "the setting compat_mode is on"
#define COMPOSED "the file's blocks are put together on the host"
#define HOST_MEMORY "the buffer is not in GPU memory"

void hr_gds_add_obstacle(struct hr_gds_choice *choice, const char *clause)
{
    if (clause != NULL) {
        size_t used = strlen(choice->obstacle);
        snprintf(choice->obstacle + used, HR_REASON_MAX - used, "%s%s", used > 0 ? "; " : "",
                 clause);
    }
}

/* For an obstacle that no evidence could overturn. Ignores NULL. */
static void bar(struct hr_gds_choice *choice, const char *clause)
{
    choice->is_barred |= clause != NULL;
    hr_gds_add_obstacle(choice, clause);
}

static void bar_by_file_system(struct hr_gds_choice *choice, struct hr_file_system file_system)
{
    if (file_system.kind == HR_FS_COMPAT_ONLY) {
        char clause[80];
        snprintf(clause, sizeof clause, "the file is on %s, where cuFile has no DMA",
                 file_system.type);
        bar(choice, clause);
    }
}

int hr_gds_fail_required(const struct hr_gds_choice *choice)
{
    return hr_fail(HR_ERROR_ROUTE, ENOTSUP,
                   "require_gds is set, but GPUDirect Storage through cuFile is ruled out: %s",
                   choice->obstacle);
}

int hr_gds_check(const struct hr_transfer *transfer)
{
    const struct hr_settings *settings = &transfer->call->settings;
    const struct hr_extents *extents = transfer->extents;
    bool is_on_host = !hr_transfer_is_on_gpu(transfer) && extents->buffer_size > 0;
    for (size_t i = 0; settings->require_gds && i < extents->source_count; i++) {
        const hr_file *file = extents->sources[i].file;
        struct hr_gds_choice choice = {0};
        bar(&choice, settings->compat_mode == HR_COMPAT_ON ? COMPAT_MODE_ON : NULL);
        bar(&choice, is_on_host ? HOST_MEMORY : NULL);
        bar(&choice, extents->composer != NULL ? COMPOSED : NULL);
        bar(&choice, file->mirrors != NULL ? "the file is remote or has replicas" : NULL);
        bar(&choice, hr_gds_platform()->ban);
        bar_by_file_system(&choice, hr_file_system_of(file->local.fd));
        if (hr_gds_has_obstacle(&choice)) {
            transfer->extents->failed = file;
            return hr_gds_fail_required(&choice);
        }
    }
    return 0;
}

/* What the platform lacks does not count for a mount that may do without it, or has done so. */
static const char *guess_obstacle(const struct hr_cufile_mount *mount)
{
    const struct hr_gds_platform *platform = hr_gds_platform();
    bool may_have_rdma =
        platform->has_rdma_devices && hr_mount_file_system(mount).kind == HR_FS_USER_RDMA;
    return may_have_rdma || hr_mount_has_shown_dma(mount) ? NULL : platform->lack;
}

/* Whether `auto` can tell without looking at the file that the platform keeps cuFile out. */
static const char *platform_obstacle(void)
{
    const struct hr_gds_platform *platform = hr_gds_platform();
    bool may_spare_mount = platform->has_rdma_devices || hr_cufile_is_open();
    return platform->ban != NULL || may_spare_mount ? platform->ban : platform->lack;
}

static void add_obstacles_of_auto(const struct hr_transfer *transfer,
                                  const struct hr_source *source, struct hr_gds_choice *choice)
{
    const char *earlier = hr_cufile_why_set_aside(source->file->cufile, transfer->call->direction);
    hr_gds_add_obstacle(choice, earlier != NULL ? earlier : hr_mount_obstacle(&choice->use));
    if (source->file->local.may_be_upload) {
        bar(choice, HR_WRITABLE_ON_FUSE);
    } else if (source->facts.kept_because != 0) {
        hr_gds_add_obstacle(choice, "the file is pinned");
    }
    hr_gds_add_obstacle(choice, transfer->slot_ring != NULL ? HR_ALWAYS_STAGED : NULL);
}

/* The cheapest questions come first, and the first obstacle ends the search. */
int hr_gds_choose(const struct hr_transfer *transfer, const struct hr_source *source,
                  struct hr_gds_choice *choice)
{
    const struct hr_settings *settings = &transfer->call->settings;
    bool is_demanded = hr_cufile_is_demanded(settings);
    *choice = (struct hr_gds_choice){.cufile = HR_CUFILE_NEVER};
    if (!hr_transfer_is_on_gpu(transfer)) {
        bar(choice, is_demanded ? HOST_MEMORY : NULL);
        return 0;
    }
    if (!is_demanded) {
        bar(choice, settings->compat_mode == HR_COMPAT_ON ? COMPAT_MODE_ON : platform_obstacle());
    }
    if (transfer->extents->composer != NULL && !hr_gds_has_obstacle(choice)) {
        bar(choice, COMPOSED);
    }
    if (hr_gds_has_obstacle(choice)) {
        return 0;
    }
    struct hr_cufile_mount *mount =
        hr_cufile_mount_of(&source->file->local, transfer->extents->memory.device);
    if (mount == NULL) {
        return hr_fail_no_memory();
    }
    bar(choice, hr_gds_platform()->ban);
    hr_gds_add_obstacle(choice, guess_obstacle(mount));
    if (hr_gds_has_obstacle(choice) && !is_demanded) {
        return 0;
    }
    if (source->total < settings->gds_threshold && !settings->require_gds) {
        bar(choice, "the request is smaller than the setting gds_threshold");
        return 0;
    }
    /* Only the plan will show the true workload. */
    bool is_small = source->total < HR_MIN_LARGE_CALL && !transfer->extents->is_scattered;
    choice->use = (struct hr_mount_use){mount, transfer->call->direction,
                                        is_small ? HR_SMALL_CALLS : HR_LARGE_CALLS};
    bar_by_file_system(choice, hr_mount_file_system(mount));
    if (is_demanded) {
        choice->cufile = HR_CUFILE_ALWAYS;
        return 0;
    }
    add_obstacles_of_auto(transfer, source, choice);
    choice->cufile = hr_gds_has_obstacle(choice) ? HR_CUFILE_NEVER : HR_CUFILE_UNLESS_CACHED;
    return 0;
}
