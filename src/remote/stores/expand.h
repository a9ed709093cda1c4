/* The services' own clients expand their paths, so settings that no shell has seen rely on it. */
#ifndef HR_REMOTE_STORES_EXPAND_H
#define HR_REMOTE_STORES_EXPAND_H

#include "base/text.h"

/* Adds the path, with $NAME, ${NAME} and a leading ~ or ~USER replaced. Errors: -ENOMEM. */
int hr_expand_path(const char *given, struct hr_text *path);

#endif
