#include "compute/kernel.h"

#include "base/arith.h"
#include "base/array.h"
#include "columnar/bulk.cu" /* NOLINT(bugprone-suspicious-include) */

HR_EMBED_KERNELS(bulk_image);

static const struct hr_module module = {bulk_image, {"hr_do_bulk"}};
static const struct hr_task_kernel kernel = {&module, 0, hr_do_bulk};

int hr_bulk_run(struct hr_queue *queue, const struct hr_bulk *tasks, size_t count)
{
    uint32_t *parts = calloc(count + 1, sizeof *parts);
    if (parts == NULL) {
        return hr_fail_no_memory();
    }
    for (size_t i = 0; i < count; i++) {
        parts[i] = (uint32_t)hr_divide_up(tasks[i].words, HR_BULK_PART);
    }
    int rc = hr_queue_submit(queue, &kernel, tasks, sizeof *tasks, count, parts);
    free(parts);
    return rc;
}
