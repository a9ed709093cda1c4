/* The kernels for pages. Their tasks are in page_tasks.h. */
#ifndef HR_PARQUET_PAGE_KERNELS_H
#define HR_PARQUET_PAGE_KERNELS_H

#include "compute/queue.h"
#include "formats/parquet/page_tasks.h"

extern const struct hr_task_kernel hr_page_walk_kernel;
extern const struct hr_task_kernel hr_page_checksum_kernel; /* the host needs hr_crc32_load */
extern const struct hr_task_kernel hr_page_decode_kernel;
extern const struct hr_task_kernel hr_page_unfold_kernel; /* for pages whose `text` is set */

#endif
