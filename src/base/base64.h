/* Base64, with the standard digits and padding. */
#ifndef HR_BASE_BASE64_H
#define HR_BASE_BASE64_H

#include <stddef.h>
#include <stdint.h>

/* The room for the text of that many bytes, with its final zero. */
#define HR_BASE64_SIZE(count) (((((count) + 2) / 3) * 4) + 1)

void hr_base64_encode(const void *bytes, size_t count, char *text);

/* Stops at the first character that is no digit. Gives the size, at most 3/4 of `length`. */
size_t hr_base64_decode(const char *text, size_t length, uint8_t *bytes);

#endif
