#include "conditions.h"

#include <stdlib.h>
#include <string.h>
#include <strings.h>

/* One that starts another comes after it. */
static const struct {
    const char *text;
    hr_comparison comparison;
} comparisons[] = {
    {"==", HR_EQUAL},         {"=", HR_EQUAL},         {"!=", HR_NOT_EQUAL},
    {"<=", HR_LESS_OR_EQUAL}, {"<", HR_LESS},          {">=", HR_GREATER_OR_EQUAL},
    {">", HR_GREATER},        {" not in ", HR_NOT_IN}, {" in ", HR_IN},
};

struct span {
    const char *start;
    const char *end;
};

static struct span trim(struct span span)
{
    while (span.start < span.end && *span.start == ' ') {
        span.start++;
    }
    while (span.start < span.end && span.end[-1] == ' ') {
        span.end--;
    }
    return span;
}

static bool is_between(struct span span, char first, char last)
{
    return span.end - span.start >= 2 && *span.start == first && span.end[-1] == last;
}

static struct span inside(struct span span)
{
    return (struct span){span.start + 1, span.end - 1};
}

/* Where the quoted text at its start ends: at the start if there is none, NULL if it never does. */
static const char *skip_quoted(struct span span)
{
    if (span.start == span.end || (*span.start != '"' && *span.start != '\'')) {
        return span.start;
    }
    const char *quote = memchr(span.start + 1, *span.start, (size_t)(span.end - span.start - 1));
    return quote != NULL ? quote + 1 : NULL;
}

/* False if it is empty, or if its quotes are not around all of it. */
static bool parse_value(struct span span, hr_literal *value)
{
    span = trim(span);
    const char *after = skip_quoted(span);
    if (span.start == span.end || after == NULL || (after != span.start && after != span.end)) {
        return false;
    }
    bool is_quoted = after == span.end;
    span = is_quoted ? inside(span) : span;
    size_t length = (size_t)(span.end - span.start);
    bool is_null = !is_quoted && length == 4 && strncasecmp(span.start, "null", length) == 0;
    *value = is_null ? (hr_literal){.kind = HR_LITERAL_NULL}
                     : (hr_literal){HR_LITERAL_ANY, length > 0 ? span.start : "", length};
    return true;
}

static bool parse_list(struct span span, hr_literal *values, size_t *count)
{
    if (is_between(span, '(', ')') || is_between(span, '[', ']')) {
        span = trim(inside(span));
        if (span.start == span.end) {
            return true;
        }
    }
    for (;;) {
        const char *after = skip_quoted(trim(span));
        const char *comma = after != NULL ? memchr(after, ',', (size_t)(span.end - after)) : NULL;
        struct span item = {span.start, comma != NULL ? comma : span.end};
        if (!parse_value(item, &values[(*count)++])) {
            return false;
        }
        if (comma == NULL) {
            return true;
        }
        span.start = comma + 1;
    }
}

/* Splits it at the first comparison that is not within the name's quotes. */
static bool split(struct span all, struct span *name, hr_comparison *comparison, struct span *rest)
{
    for (const char *at = skip_quoted(all); at != NULL && at < all.end; at++) {
        for (size_t i = 0; i < sizeof comparisons / sizeof comparisons[0]; i++) {
            size_t length = strlen(comparisons[i].text);
            if (length <= (size_t)(all.end - at) &&
                strncasecmp(at, comparisons[i].text, length) == 0) {
                *name = trim((struct span){all.start, at});
                *comparison = comparisons[i].comparison;
                *rest = trim((struct span){at + length, all.end});
                return name->start < name->end;
            }
        }
    }
    return false;
}

static enum status refuse(const char *text)
{
    complain("--filter takes a column, one of = != < <= > >= in and not in, and a value or a "
             "list, as in 'k >= 5' or 'k in (1, 2)'; not '%s'",
             text);
    return BAD_USAGE;
}

/* Whether a value with no quotes goes on as in `a and k < 9`, which would be taken as one text. */
static bool holds_another(struct span value)
{
    static const char *const joints[] = {" and ", " or ", "&", "|"};
    struct span name;
    struct span rest;
    hr_comparison comparison;
    if (skip_quoted(value) != value.start || !split(value, &name, &comparison, &rest)) {
        return false;
    }
    for (size_t i = 0; i < sizeof joints / sizeof joints[0]; i++) {
        const char *joint = strcasestr(name.start, joints[i]);
        if (joint != NULL && joint < name.end) {
            return true;
        }
    }
    return false;
}

static enum status parse_one_value(const char *text, struct span span, hr_literal *value)
{
    /* Or else `k <> a` and `k => a` would compare with a text that starts with the second sign. */
    if (strspn(span.start, "=<>") > 0 || !parse_value(span, value)) {
        return refuse(text);
    }
    if (holds_another(span)) {
        complain("'%s' seems to be several conditions; give each its own --filter, with --or "
                 "between alternatives, or quote the value",
                 text);
        return BAD_USAGE;
    }
    if (value->kind == HR_LITERAL_NULL) {
        complain("no row meets '%s'; ask for nulls with 'in (null)' or 'not in (null)'", text);
        return BAD_USAGE;
    }
    return SUCCESS;
}

enum status parse_condition(const char *text, hr_condition *condition)
{
    struct span name;
    struct span rest;
    if (!split(trim((struct span){text, text + strlen(text)}), &name, &condition->comparison,
               &rest)) {
        return refuse(text);
    }
    name = is_between(name, '"', '"') || is_between(name, '\'', '\'') ? inside(name) : name;
    hr_literal *values = calloc(strlen(text), sizeof *values);
    condition->values = values;
    condition->column = strndup(name.start, (size_t)(name.end - name.start));
    if (values == NULL || condition->column == NULL) {
        complain("out of memory");
        return FAILURE;
    }
    if (condition->comparison == HR_IN || condition->comparison == HR_NOT_IN) {
        return parse_list(rest, values, &condition->value_count) ? SUCCESS : refuse(text);
    }
    condition->value_count = 1;
    return parse_one_value(text, rest, values);
}

void free_condition(const hr_condition *condition)
{
    free((void *)condition->column);
    free((void *)condition->values);
}
