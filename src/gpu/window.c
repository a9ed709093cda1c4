#include "gpu/window.h"

#include <stdlib.h>
#include <sys/mman.h>

#include "base/arith.h"
#include "base/error.h"
#include "base/pages.h"
#include "gpu/pin_budget.h"

static size_t mapped_size(const struct hr_window *window)
{
    return hr_align_up(window->end - window->start, hr_page_size());
}

static int map_and_pin(int fd, struct hr_window *window)
{
    size_t size = mapped_size(window);
    window->memory = mmap(NULL, size, PROT_READ, MAP_SHARED, fd, (off_t)window->start);
    if (window->memory == MAP_FAILED) {
        return hr_fail(HR_ERROR_ROUTE, ENOTSUP, "the file cannot be mapped (%s)",
                       hr_errno_text(errno));
    }
    madvise(window->memory, size, MADV_DONTFORK);
    hr_pages_advise_huge_file(window->memory, size);
    /* Otherwise the driver reads the file under its lock. Linux before 5.14 says EINVAL. */
    if (madvise(window->memory, size, MADV_POPULATE_READ) < 0 && errno != EINVAL) {
        int errnum = errno == EFAULT ? EIO : errno;
        munmap(window->memory, size);
        return hr_fail(HR_ERROR_ROUTE, ENOTSUP, "the file's pages cannot be brought in (%s)",
                       hr_errno_text(errnum));
    }
    int rc = hr_context_pin(window->context, window->memory, size,
                            CU_MEMHOSTREGISTER_DEVICEMAP | CU_MEMHOSTREGISTER_READ_ONLY);
    if (rc < 0) {
        munmap(window->memory, size);
    }
    return rc;
}

int hr_window_open(int fd, uint64_t offset, uint64_t end, struct hr_context *context,
                   uint64_t limit, struct hr_window **opened)
{
    *opened = NULL;
    struct hr_window *window = malloc(sizeof *window);
    if (window == NULL) {
        return hr_fail_no_memory();
    }
    *window = (struct hr_window){.start = hr_align_down(offset, hr_page_size()),
                                 .end = end,
                                 .references = 1,
                                 .context = context};
    int rc = hr_pin_budget_take(mapped_size(window), limit);
    if (rc == 0) {
        rc = map_and_pin(fd, window);
        if (rc < 0) {
            hr_pin_budget_return(mapped_size(window));
        }
    }
    if (rc < 0) {
        free(window);
        return rc;
    }
    *opened = window;
    return 0;
}

struct hr_window *hr_window_retain(struct hr_window *window)
{
    window->references++;
    return window;
}

void hr_window_release(struct hr_window *window)
{
    if (window == NULL || --window->references > 0) {
        return;
    }
    if (hr_context_unpin(window->context, window->memory)) {
        munmap(window->memory, mapped_size(window));
    }
    hr_pin_budget_return(mapped_size(window));
    free(window);
}
