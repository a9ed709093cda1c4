#include "formats/csv/host_pages.h"

#include "base/arith.h"
#include "base/pages.h"
#include "formats/csv/parse/batch.h"

/* Takes its turn among the huge pages that start from `start` to `end` in the buffer. */
static void touch(uint8_t *buffer, uint64_t start, uint64_t end, size_t turn)
{
    uint64_t first = hr_align_up((uintptr_t)buffer + start, HR_HUGE_PAGE_SIZE) - (uintptr_t)buffer;
    for (uint64_t at = first + (turn * HR_HUGE_PAGE_SIZE); at < end;
         at += HR_CSV_TOUCHES_A_COLUMN * HR_HUGE_PAGE_SIZE) {
        buffer[at] = 0;
    }
}

bool hr_csv_touch_values(void *batch, size_t first, size_t end)
{
    const struct hr_csv_batch *own = batch;
    for (size_t i = first; i < end; i++) {
        const struct hr_csv_output *output = &own->outputs[i % own->output_count];
        uint64_t row = own->first_row + (output->type.kind == HR_COLUMN_STRING);
        touch(output->values, row * output->type.width,
              (row + own->grid.row_count) * output->type.width, i / own->output_count);
    }
    return true;
}

bool hr_csv_touch_text(void *batch, size_t first, size_t end)
{
    const struct hr_csv_batch *own = batch;
    for (size_t i = first; i < end; i++) {
        const struct hr_csv_output *output = &own->outputs[i % own->output_count];
        touch(output->text, output->text_size, output->text_size + output->text_added,
              i / own->output_count);
    }
    return true;
}
