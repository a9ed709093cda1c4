#include "support/damage.h"

#include "support/files.h"

size_t damage(uint64_t *random, const char *letters, char *text, size_t length)
{
    size_t at = 1 + random_below(random, length - 1);
    size_t span = 1 + random_below(random, hr_min(length - at, 24));
    switch (random_below(random, 4)) {
    case 0:
        memmove(text + at, text + at + span, length - at - span);
        return hr_max(length - span, 2);
    case 1:
        memmove(text + at + span, text + at, length - at);
        return length + span;
    case 2:
        text[at] = letters[random_below(random, strlen(letters) + 1)];
        return length;
    default:
        text[at] = (char)random_below(random, 256);
        return length;
    }
}
