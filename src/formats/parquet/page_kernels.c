#include "compute/kernel.h"

#include "base/arith.h"
#include "formats/parquet/page_kernels.cu" /* NOLINT(bugprone-suspicious-include) */
#include "formats/parquet/page_kernels.h"
#include "formats/parquet/unit.h"

HR_EMBED_KERNELS(pages_image);

static const struct hr_module module = {
    pages_image, {"hr_walk_pages", "hr_check_pages", "hr_decode_pages", "hr_unfold_pages"}};

const struct hr_task_kernel hr_page_walk_kernel = {&module, 0, hr_walk_pages};
const struct hr_task_kernel hr_page_checksum_kernel = {&module, 1, hr_check_pages};
const struct hr_task_kernel hr_page_decode_kernel = {&module, 2, hr_decode_pages};
const struct hr_task_kernel hr_page_unfold_kernel = {&module, 3, hr_unfold_pages};

enum hr_header_outcome hr_page_header_parse(const uint8_t *bytes, size_t size,
                                            struct hr_page_header *header)
{
    return hr_parse_page_header(bytes, (uint32_t)hr_min(size, INT32_MAX), header);
}

int hr_page_count_rows(const struct hr_parquet_leaf *leaf, const struct hr_page_header *header,
                       const uint8_t *decoded, uint32_t *rows, bool *starts_within_row)
{
    uint8_t *expanded = malloc((size_t)header->value_count + 1);
    if (expanded == NULL) {
        return hr_fail_no_memory();
    }
    struct hr_runs_room room;
    struct hr_page page = {.count = header->value_count, .page_type = HR_DATA_PAGE};
    struct hr_page_cursor in = {.bytes = decoded, .size = header->decoded_size};
    struct hr_levels levels =
        hr_take_levels(&page, &in, leaf->max_repetition, header->repetition_encoding, 0);
    bool is_sound =
        page.count == 0 || (hr_cursor_is_sound(&in) && hr_expand_levels(&room, levels, expanded));
    *rows = is_sound ? hr_count_level(expanded, 0, page.count, 0) : 0;
    *starts_within_row = is_sound && page.count > 0 && expanded[0] != 0;
    free(expanded);
    return is_sound ? 0 : hr_fail_format("a page's levels are invalid");
}
