/*
 * Strict JSON, read in one pass with no tree. json-c would accept text that other loaders refuse,
 * hide repeated keys, cut keys at U+0000, and take seconds and gigabytes over a hostile header.
 *
 * Headers and indexes are written without it too: when memory runs short, it leaves a string's
 * text out and reports success, which would save a tensor under the wrong name.
 */
#ifndef HR_FORMATS_TENSORS_JSON_H
#define HR_FORMATS_TENSORS_JSON_H

#include "base/text.h"
#include "formats/tensors/scanner.h"

/* Decodes it in place. After a fault it is "". */
const char *hr_json_string(struct hr_scanner *json);

/*
 * These step through an object or an array, from its opening bracket. `index` counts from 0, and
 * the caller reads or skips each value. They give NULL or false at the end, or after a fault.
 */
const char *hr_json_key(struct hr_scanner *json, size_t index);
bool hr_json_has_element(struct hr_scanner *json, size_t index);

void hr_json_skip(struct hr_scanner *json);

/* Writes it in quotes. */
void hr_json_add_string(struct hr_text *text, const char *string);

#endif
