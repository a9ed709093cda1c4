/* Random faults for good input, so that the sanitizers see a parser's error paths. */
#ifndef TESTS_SUPPORT_DAMAGE_H
#define TESTS_SUPPORT_DAMAGE_H

#include <stddef.h>
#include <stdint.h>

/* Spares the first byte, and may add 24. It favours `letters`. Returns the new length. */
size_t damage(uint64_t *random, const char *letters, char *text, size_t length);

#endif
