/*
 * A pinned page stays what it was when it leaves the page cache, as it does in a truncation or a
 * write with O_DIRECT. Both move the file's change time, which every read therefore checks.
 */
#include "source/pin.h"

#include <stdlib.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/arith.h"
#include "base/clock.h"
#include "base/pages.h"
#include "base/thread.h"
#include "headrace/pin.h"
#include "storage/page_cache.h"

/* A change within the same tick of the file system's clock would leave the time as it was. */
#define CLOCK_TICK (20 * HR_MILLISECOND)
#define COARSE_CLOCK_TICK (2 * HR_SECOND)

/*
 * A direct write moves the time when it starts, and drops the pages when it ends. So for this long
 * after a change, reads also check that no page has been dropped from under the pin.
 */
#define LONGEST_WRITE (3 * HR_SECOND)

struct stamp {
    uint64_t size;
    uint64_t changed; /* in nanoseconds since 1970 */
};

/* Guarded by the file's pins_lock. */
struct hr_pin {
    struct hr_list link;
    hr_file *file;
    uint64_t start;
    uint64_t end;
    unsigned fork_generation;
    struct hr_context *context;
    struct stamp stamp;
    uint64_t trusted_from;    /* the end of those checks, or 0 once the last has been made */
    struct hr_window *window; /* NULL after a refusal */
    struct hr_saved_error refusal;
};

int hr_open_window_on(hr_file *file, uint64_t start, uint64_t end, struct hr_context *context,
                      const struct hr_settings *settings, struct hr_window **window)
{
    int fd = hr_local_descriptor_to_map(&file->local);
    if (fd < 0) {
        return hr_fail(HR_ERROR_ROUTE, ENOTSUP, "the file cannot be opened again (%s)",
                       hr_errno_text(-fd));
    }
    uint64_t limit = hr_pin_limit(settings);
    /* Without huge folios, the window's faults would keep only two small requests in flight. */
    if (end - start <= limit) {
        hr_page_cache_prefetch(&file->local, start, end);
    }
    int rc = hr_window_open(fd, start, end, context, limit, window);
    if (fd != file->local.fd) {
        close(fd);
    }
    return rc;
}

static int take_stamp(const hr_file *file, struct stamp *stamp)
{
    struct stat status;
    if (file->mirrors != NULL) {
        return hr_fail(HR_ERROR_ROUTE, ENOTSUP, "the file is remote or has replicas");
    }
    if (fstat(file->local.fd, &status) < 0) {
        return hr_fail_errno(errno);
    }
    if (!S_ISREG(status.st_mode)) {
        return hr_fail(HR_ERROR_ROUTE, ENOTSUP, "a device has no change time to check");
    }
    *stamp = (struct stamp){(uint64_t)status.st_size, hr_nanoseconds(status.st_ctim)};
    return 0;
}

static bool are_equal(struct stamp a, struct stamp b)
{
    return a.size == b.size && a.changed == b.changed;
}

/* When a change will be that old, on the monotonic clock. */
static uint64_t time_at_age(struct stamp stamp, uint64_t wanted)
{
    uint64_t now = hr_time_of_day();
    uint64_t age = now - hr_min(now, stamp.changed);
    return age < wanted ? hr_now() + (wanted - age) : 0;
}

static void let_the_clock_tick(struct stamp stamp)
{
    uint64_t end =
        time_at_age(stamp, stamp.changed % HR_SECOND == 0 ? COARSE_CLOCK_TICK : CLOCK_TICK);
    for (uint64_t time = hr_now(); time < end; time = hr_now()) {
        hr_sleep(end - time);
    }
}

static int find_context(struct hr_context **context)
{
    int device;
    int rc = hr_device_parse("cuda", &device);
    if (rc == 0) {
        rc = hr_context_current(context);
    }
    return rc < 0 || *context != NULL ? rc : hr_context_of_device(device, context);
}

static int open_window(hr_pin *pin, const struct hr_settings *settings)
{
    int rc =
        pin->context != NULL && hr_context_is_alive(pin->context) ? 0 : find_context(&pin->context);
    if (rc < 0) {
        return rc;
    }
    uint64_t end = hr_min(pin->end, pin->stamp.size);
    if (end <= pin->start) {
        return hr_fail(HR_ERROR_ROUTE, ENOTSUP, "the pinned range is empty");
    }
    let_the_clock_tick(pin->stamp);
    pin->trusted_from = time_at_age(pin->stamp, LONGEST_WRITE);
    return hr_open_window_on(pin->file, pin->start, end, pin->context, settings, &pin->window);
}

static void pin_afresh(hr_pin *pin, const struct hr_settings *settings)
{
    hr_window_release(pin->window);
    pin->window = NULL;
    if (take_stamp(pin->file, &pin->stamp) < 0 || open_window(pin, settings) < 0) {
        hr_error_save(&pin->refusal);
    }
}

int hr_pin_file(hr_file *file, uint64_t offset, uint64_t size, hr_pin **result)
{
    if (file == NULL || result == NULL) {
        return hr_fail_argument("cannot pin: the file or the result's address is NULL");
    }
    *result = NULL;
    struct hr_settings settings;
    int rc = file->local.readable ? hr_settings_resolve(NULL, &settings)
                                  : hr_fail(HR_ERROR_SYSTEM, EBADF, "it is not open for reading");
    hr_pin *pin = rc == 0 ? malloc(sizeof *pin) : NULL;
    if (pin == NULL) {
        (void)(rc < 0 || hr_fail_no_memory());
        return hr_fail_during("pin", file->path);
    }
    *pin = (hr_pin){.file = hr_file_retain(file),
                    .start = offset,
                    .end = offset + hr_min(size, UINT64_MAX - offset),
                    .fork_generation = hr_fork_generation()};
    hr_file_claim_for_process(file);
    file->pin_count++;
    pin_afresh(pin, &settings);
    pthread_mutex_lock(&file->pins_lock);
    hr_list_append(&file->pins, &pin->link);
    pthread_mutex_unlock(&file->pins_lock);
    *result = pin;
    return 0;
}

uint64_t hr_pin_size(hr_pin *pin)
{
    if (pin->fork_generation != hr_fork_generation()) {
        return 0;
    }
    pthread_mutex_lock(&pin->file->pins_lock);
    uint64_t size = pin->window != NULL ? pin->window->end - pin->start : 0;
    pthread_mutex_unlock(&pin->file->pins_lock);
    return size;
}

void hr_unpin(hr_pin *pin)
{
    if (pin == NULL) {
        return;
    }
    hr_file *file = pin->file;
    /* A forked child has neither the mapping nor the list. */
    if (pin->fork_generation == hr_fork_generation()) {
        pthread_mutex_lock(&file->pins_lock);
        hr_list_remove(&pin->link);
        pthread_mutex_unlock(&file->pins_lock);
        hr_window_release(pin->window);
        file->pin_count--;
    }
    free(pin);
    hr_close(file);
}

static bool is_intact(hr_pin *pin, uint64_t start, uint64_t end)
{
    const struct hr_window *window = pin->window;
    if (!hr_context_is_alive(pin->context)) {
        return false;
    }
    if (pin->trusted_from == 0) {
        return true;
    }
    if (hr_now() >= pin->trusted_from) {
        pin->trusted_from = 0;
        start = window->start;
        end = window->end;
    }
    end = hr_min(end, window->end);
    return start >= end ||
           hr_pages_are_mapped(window->memory + (start - window->start), end - start);
}

/* The stamp is taken again after pinning, since the file may have changed meanwhile. */
static int refresh(hr_pin *pin, uint64_t start, uint64_t end, uint64_t file_size,
                   const struct hr_settings *settings)
{
    struct stamp now = {0};
    int rc = take_stamp(pin->file, &now);
    if (rc == 0 &&
        (!are_equal(now, pin->stamp) || (pin->window != NULL && !is_intact(pin, start, end)))) {
        pin_afresh(pin, settings);
        rc = take_stamp(pin->file, &now);
    }
    if (rc < 0 || pin->window == NULL) {
        return rc < 0 ? rc : hr_error_restore(&pin->refusal);
    }
    return are_equal(now, pin->stamp) && now.size == file_size
               ? 0
               : hr_fail(HR_ERROR_ROUTE, ENOTSUP, "the file keeps changing");
}

int hr_pins_find(hr_file *file, uint64_t start, uint64_t end, uint64_t file_size,
                 const struct hr_settings *settings, struct hr_window **window)
{
    int rc = 0;
    *window = NULL;
    pthread_mutex_lock(&file->pins_lock);
    HR_LIST_FOR_EACH (link, &file->pins) {
        hr_pin *pin = HR_CONTAINER_OF(link, hr_pin, link);
        if (start < pin->start || pin->end < end) {
            continue;
        }
        rc = refresh(pin, start, end, file_size, settings);
        if (rc == 0) {
            *window = hr_window_retain(pin->window);
            break;
        }
    }
    pthread_mutex_unlock(&file->pins_lock);
    return rc < 0 || *window != NULL
               ? rc
               : hr_fail(HR_ERROR_ROUTE, ENOTSUP, "no one pin holds all of it");
}
