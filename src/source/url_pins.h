/* Keeps all URLs of one call at one version of what they lie in, such as a commit of the hub. */
#ifndef HR_SOURCE_URL_PINS_H
#define HR_SOURCE_URL_PINS_H

#include "call/call.h"
#include "headrace/ranges.h"

/*
 * As hr_url_pin. `pins` remembers the answers, so that URLs with the same start get the same
 * version for one request. It is zero at first, is freed with hr_array_free_kept, and may be NULL.
 */
int hr_url_pin_in(struct hr_call *call, struct hr_array *pins, const char *url, char **pinned);

/*
 * If any of the list's URLs can move, points its `paths` to pinned ones in `pinned`, which is zero
 * at first and is freed with hr_array_free_kept. A failure sets `failed`, and gives the cause
 * alone.
 */
int hr_file_list_pin(hr_file_list *list, const hr_options *options, struct hr_array *pinned);

#endif
