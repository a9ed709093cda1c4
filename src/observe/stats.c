/* Reads a process's counters, and adds their cells up into rows. */
#include <dirent.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/arith.h"
#include "base/array.h"
#include "base/error.h"
#include "observe/counters.h"

struct hr_stats {
    struct hr_array rows;
};

static int compare_rows(const void *left, const void *right)
{
    const hr_stats_row *a = left;
    const hr_stats_row *b = right;
    if (a->device != b->device) {
        return a->device - b->device;
    }
    return a->is_write != b->is_write ? a->is_write - b->is_write : a->route - b->route;
}

static hr_stats_row *row_for(hr_stats *stats, const struct hr_cell *cell)
{
    hr_stats_row wanted = {
        .device = cell->device, .route = cell->route, .is_write = cell->is_write};
    hr_stats_row *rows = stats->rows.items;
    for (size_t i = 0; i < stats->rows.count; i++) {
        if (compare_rows(&rows[i], &wanted) == 0) {
            return &rows[i];
        }
    }
    hr_stats_row *added = hr_array_add(&stats->rows, sizeof *added);
    if (added != NULL) {
        *added = wanted;
    }
    return added;
}

static int add_cells(hr_stats *stats, const struct hr_counters *counters)
{
    size_t count = hr_min(counters->cell_count, HR_MAX_CELLS);
    for (const struct hr_cell *cell = counters->cells; cell < counters->cells + count; cell++) {
        hr_stats_row *row = row_for(stats, cell);
        if (row == NULL) {
            return hr_fail_no_memory();
        }
        row->errors += cell->errors;
        row->nbytes += cell->nbytes;
        row->nanoseconds += cell->nanoseconds;
        for (size_t i = 0; i < HR_HISTOGRAM_BUCKETS; i++) {
            uint64_t operations = cell->sizes[i];
            row->operations += operations;
            row->sizes[i] += operations;
            row->latencies[i] += cell->latencies[i];
        }
    }
    return 0;
}

static int fail_format(void)
{
    return hr_fail(HR_ERROR_SYSTEM, EPROTO, "its counters are in another release's format");
}

/* Returns 1 if they were added, and 0 if their process is still setting them up. */
static int add_file(hr_stats *stats, int fd, const struct stat *status)
{
    int seals = fcntl(fd, F_GET_SEALS);
    if (seals < 0 || (seals & F_SEAL_SHRINK) == 0) {
        return 0;
    }
    if (status->st_size != sizeof(struct hr_counters)) {
        return fail_format();
    }
    struct hr_counters *counters = mmap(NULL, sizeof *counters, PROT_READ, MAP_SHARED, fd, 0);
    if (counters == MAP_FAILED) {
        return hr_fail_errno(errno);
    }
    uint64_t format = counters->format;
    int rc = format == HR_COUNTERS_FORMAT ? add_cells(stats, counters) : 0;
    munmap(counters, sizeof *counters);
    if (format != HR_COUNTERS_FORMAT) {
        return format == 0 ? 0 : fail_format();
    }
    return rc < 0 ? rc : 1;
}

/* One for each copy of the library in the process, however many descriptors each has. */
struct seen {
    ino_t inodes[16];
    size_t count;
};

static bool is_new(struct seen *seen, ino_t inode)
{
    for (size_t i = 0; i < seen->count; i++) {
        if (seen->inodes[i] == inode) {
            return false;
        }
    }
    if (seen->count == HR_COUNT_OF(seen->inodes)) {
        return false;
    }
    seen->inodes[seen->count++] = inode;
    return true;
}

/* Returns as add_file does, and 0 for any other descriptor, or one that has just been closed. */
static int add_descriptor(hr_stats *stats, int folder, const char *name, struct seen *seen)
{
    static const char wanted[] = "/memfd:" HR_COUNTERS_NAME " (deleted)";
    char target[sizeof wanted + 1] = "";
    if (readlinkat(folder, name, target, sizeof target - 1) < 0) {
        return errno == EACCES ? hr_fail_errno(EACCES) : 0;
    }
    if (strcmp(target, wanted) != 0) {
        return 0;
    }
    int fd = openat(folder, name, O_RDONLY | O_CLOEXEC | O_NONBLOCK | O_NOCTTY);
    if (fd < 0) {
        return errno == ENOENT ? 0 : hr_fail_errno(errno);
    }
    struct stat status;
    int rc =
        fstat(fd, &status) == 0 && is_new(seen, status.st_ino) ? add_file(stats, fd, &status) : 0;
    close(fd);
    return rc;
}

static int add_process(hr_stats *stats, int pid)
{
    char path[32];
    snprintf(path, sizeof path, "/proc/%d/fd", pid);
    DIR *folder = opendir(path);
    if (folder == NULL) {
        return hr_fail_errno(errno == ENOENT ? ESRCH : errno);
    }
    struct seen seen = {0};
    bool has_counters = false;
    int descriptors = dirfd(folder);
    int rc = descriptors < 0 ? -EBADF : 0;
    for (const struct dirent *entry; rc >= 0 && (entry = readdir(folder)) != NULL;) {
        rc = add_descriptor(stats, descriptors, entry->d_name, &seen);
        has_counters |= rc > 0;
    }
    closedir(folder);
    if (rc >= 0 && !has_counters) {
        return hr_fail(HR_ERROR_SYSTEM, ENODATA, "it has moved no data with Headrace");
    }
    return rc < 0 ? rc : 0;
}

static int collect(int pid, hr_stats *stats)
{
    if (pid != 0) {
        return add_process(stats, pid);
    }
    const struct hr_counters *counters = hr_own_counters();
    return counters != NULL ? add_cells(stats, counters) : 0;
}

int hr_stats_read(int pid, hr_stats **stats)
{
    if (stats == NULL || pid < 0) {
        return hr_fail_argument("cannot read the counters: the PID is negative or the result NULL");
    }
    *stats = calloc(1, sizeof **stats);
    if (*stats == NULL) {
        return hr_fail_no_memory();
    }
    if (collect(pid, *stats) < 0) {
        hr_stats_free(*stats);
        *stats = NULL;
        char name[16];
        snprintf(name, sizeof name, "%d", pid);
        return hr_fail_during("read the counters of process", name);
    }
    hr_array_sort(&(*stats)->rows, 0, sizeof(hr_stats_row), compare_rows);
    return 0;
}

const hr_stats_row *hr_stats_row_at(const hr_stats *stats, size_t index)
{
    return index < stats->rows.count ? (const hr_stats_row *)stats->rows.items + index : NULL;
}

void hr_stats_free(hr_stats *stats)
{
    if (stats != NULL) {
        free(stats->rows.items);
        free(stats);
    }
}
