/* One call's scratch memory: a workspace that is dealt out in regions. One thread at a time. */
#ifndef HR_COMPUTE_SCRATCH_H
#define HR_COMPUTE_SCRATCH_H

#include "base/array.h"
#include "decode/workspace.h"

struct hr_scratch {
    struct hr_context *context;     /* NULL on the host */
    struct hr_workspace *workspace; /* NULL if the device had no room for it */
    uint64_t size;
    struct hr_array loans;
    struct hr_array taken; /* of struct hr_region, by address */
};

/* A column that is filled from its start. What lies past its rows so far can serve as scratch. */
struct hr_loan {
    uint64_t address;
    uint64_t width;
    uint64_t rows;
};

/* Zeroed, it is empty. It starts at a multiple of 256 bytes. */
struct hr_region {
    uint64_t address;
    uint64_t size;
    struct hr_workspace *own; /* if it lies outside the call's workspace */
};

/* Regions that live about equally long come from the same end, so that few holes form. */
enum hr_scratch_end {
    HR_SCRATCH_LOW, /* these lie in the lower half, so a batch can always have the upper */
    HR_SCRATCH_HIGH
};

/* Takes `size` bytes, or up to `most` if they are at hand, or fewer if the device is full. */
int hr_scratch_open(struct hr_scratch *scratch, struct hr_context *context, uint64_t size,
                    uint64_t most);

int hr_scratch_add_loan(struct hr_scratch *scratch, struct hr_loan loan);

struct hr_scratch_request {
    uint64_t size;
    enum hr_scratch_end end;
    bool must;     /* if there is no room, allocate more rather than leave the region empty */
    uint64_t rows; /* no loan is filled past these while the region is in use */
};

int hr_scratch_take(struct hr_scratch *scratch, struct hr_scratch_request request,
                    struct hr_region *region);

/* Its size, and that of the loans past those rows that have room for two such regions. */
uint64_t hr_scratch_room(const struct hr_scratch *scratch, uint64_t rows, uint64_t size);

/* Nothing may be using it. */
void hr_scratch_return(struct hr_scratch *scratch, struct hr_region *region);

void hr_scratch_close(struct hr_scratch *scratch);

#endif
