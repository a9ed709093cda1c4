/* A file's pins, and the check that keeps their pages fresh. */
#ifndef HR_SOURCE_PIN_H
#define HR_SOURCE_PIN_H

#include "base/settings.h"
#include "gpu/window.h"
#include "source/file.h"

/* As hr_window_open, within the setting pin_limit. */
int hr_open_window_on(hr_file *file, uint64_t start, uint64_t end, struct hr_context *context,
                      const struct hr_settings *settings, struct hr_window **window);

/*
 * Finds pinned pages that hold the range as the file, of `file_size` bytes, has it now. The caller
 * releases the window. An error's cause is a clause that says why there are none.
 */
int hr_pins_find(hr_file *file, uint64_t start, uint64_t end, uint64_t file_size,
                 const struct hr_settings *settings, struct hr_window **window);

#endif
