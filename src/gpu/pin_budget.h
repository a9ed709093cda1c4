/* The bytes that count towards the setting pin_limit. Thread-safe. */
#ifndef HR_GPU_PIN_BUDGET_H
#define HR_GPU_PIN_BUDGET_H

#include <stddef.h>
#include <stdint.h>

/* An error's cause is a clause that says why not. */
int hr_pin_budget_take(size_t size, uint64_t limit);
void hr_pin_budget_return(size_t size);

#endif
