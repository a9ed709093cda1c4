/*
 * The GPU memory that is registered with cuFile. cuFile knows it by address alone, and would go on
 * using the old pages after the address had been freed and allocated again. So every use checks
 * that the allocation is still the one that was registered.
 */
#ifndef HR_CUFILE_REGISTRY_H
#define HR_CUFILE_REGISTRY_H

#include "base/list.h"
#include "gpu/context.h"
#include "headrace/gds.h"

/* Registers the memory at its first use, or at once with `now`, for which cuFile must be open. */
int hr_registry_add(struct hr_context *context, char *address, size_t size, bool now,
                    hr_registration **registration);
void hr_registry_remove(hr_registration *registration);

/* How to name a range, or the start of it, in a call to cuFile. */
struct hr_registry_loan {
    hr_registration *registration; /* NULL if it is not registered */
    char *base;
    size_t size; /* less than was asked for if the registration ends sooner */
    struct hr_list link;
};

/* cuFile must be open. Return the loan even after an error, and do not move it until then. */
int hr_registry_borrow(char *address, size_t size, struct hr_registry_loan *loan);
void hr_registry_return(struct hr_registry_loan *loan);

/* Whether all of the range is registered, or will be at its first use. */
bool hr_registry_covers(const char *address, size_t size);

#endif
