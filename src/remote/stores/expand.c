#include "remote/stores/expand.h"

#include <pwd.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define WORD_CHARACTERS "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789_"

/* Replaces $NAME and ${NAME}, where that variable is set. */
static void expand_variables(struct hr_text *path, const char *text)
{
    while (*text != '\0') {
        bool has_braces = text[0] == '$' && text[1] == '{' && strchr(text, '}') != NULL;
        const char *start = text + 1 + has_braces;
        size_t length = has_braces ? strcspn(start, "}") : strspn(start, WORD_CHARACTERS);
        char *name = *text == '$' ? strndup(start, length) : NULL;
        const char *value = name != NULL ? getenv(name) : NULL;
        path->has_failed |= *text == '$' && name == NULL;
        hr_text_append(path, value != NULL ? value : text, value != NULL ? strlen(value) : 1);
        text = value != NULL ? start + length + has_braces : text + 1;
        free(name);
    }
}

/* Replaces a leading ~ or ~USER. */
static void expand_home(struct hr_text *path, char *text)
{
    char *rest = strchrnul(text, '/');
    const char *home = *text == '~' && rest == text + 1 ? getenv("HOME") : NULL;
    struct passwd entry;
    struct passwd *user = NULL;
    char strings[4096];
    if (*text == '~' && rest > text + 1) {
        char separator = *rest;
        *rest = '\0';
        getpwnam_r(text + 1, &entry, strings, sizeof strings, &user);
        *rest = separator;
    } else if (*text == '~' && home == NULL) {
        getpwuid_r(getuid(), &entry, strings, sizeof strings, &user);
    }
    home = user != NULL ? user->pw_dir : home;
    hr_text_add(path, home != NULL ? home : "");
    hr_text_add(path, home != NULL ? rest : text);
}

int hr_expand_path(const char *given, struct hr_text *path)
{
    struct hr_text expanded = {0};
    hr_text_add(&expanded, "");
    expand_variables(&expanded, given);
    int rc = hr_text_check(&expanded);
    if (rc == 0) {
        expand_home(path, expanded.data);
        rc = hr_text_check(path);
    }
    free(expanded.data);
    return rc;
}
