#include "remote/stores/s3/ini.h"

#include <string.h>

#include "base/error.h"
#include "base/text.h"

#define SPACES " \t\v\f"

/* Every other section inherits its keys. */
#define DEFAULTS "DEFAULT"

struct entry {
    const char *section;
    char *key;
    struct hr_text value;
};

struct parser {
    struct hr_ini *ini;
    unsigned line_number;
    const char *section;
    struct entry *entry; /* that a line with more indent continues */
    size_t indent;
};

static const char *without_last_spaces(const char *start, const char *end)
{
    while (end > start && strchr(SPACES, end[-1]) != NULL) {
        end--;
    }
    return end;
}

static int refuse_line(const struct parser *parser, const char *fault)
{
    return hr_fail_argument("line %u %s", parser->line_number, fault);
}

const char *hr_ini_section(const struct hr_ini *ini, const char *name)
{
    char *const *names = (char *const *)ini->sections.items;
    for (size_t i = 0; i < ini->sections.count; i++) {
        if (strcmp(names[i], name) == 0) {
            return names[i];
        }
    }
    return NULL;
}

static const struct entry *find_entry(const struct hr_ini *ini, const char *section,
                                      const char *key)
{
    const struct entry *entries = ini->entries.items;
    for (size_t i = 0; i < ini->entries.count; i++) {
        if (strcmp(entries[i].key, key) == 0 && strcmp(entries[i].section, section) == 0) {
            return &entries[i];
        }
    }
    return NULL;
}

static int start_section(struct parser *parser, const char *start, const char *end)
{
    char *name = strndup(start, (size_t)(end - start));
    if (name != NULL && strcmp(name, DEFAULTS) != 0 && hr_ini_section(parser->ini, name) != NULL) {
        free(name);
        return refuse_line(parser, "repeats a section");
    }
    parser->section = name;
    parser->entry = NULL;
    return hr_array_keep(&parser->ini->sections, name);
}

static int start_entry(struct parser *parser, const char *start, const char *end)
{
    const char *sign = start + strcspn(start, "=:\r\n");
    if (parser->section == NULL || sign >= end || sign == start) {
        return refuse_line(parser, "is neither a section nor a setting in one");
    }
    char *key = strndup(start, (size_t)(without_last_spaces(start, sign) - start));
    for (char *at = key; at != NULL && *at != '\0'; at++) {
        *at = (char)(*at >= 'A' && *at <= 'Z' ? *at + ('a' - 'A') : *at);
    }
    bool is_repeated = key != NULL && find_entry(parser->ini, parser->section, key) != NULL;
    parser->entry = key != NULL && !is_repeated
                        ? hr_array_add(&parser->ini->entries, sizeof *parser->entry)
                        : NULL;
    if (parser->entry == NULL) {
        free(key);
        return is_repeated ? refuse_line(parser, "repeats a setting") : hr_fail_no_memory();
    }
    *parser->entry = (struct entry){.section = parser->section, .key = key};
    const char *value = sign + 1 < end ? sign + 1 + strspn(sign + 1, SPACES) : end;
    hr_text_append(&parser->entry->value, value, (size_t)(end - value));
    return hr_text_check(&parser->entry->value);
}

static int continue_entry(const struct parser *parser, const char *start, const char *end)
{
    struct hr_text *value = &parser->entry->value;
    bool is_block = value->length == 0 || value->data[0] == '\n';
    if (is_block && memchr(start, '=', (size_t)(end - start)) == NULL) {
        return refuse_line(parser, "is indented, but is no setting");
    }
    hr_text_add(value, "\n");
    hr_text_append(value, start, (size_t)(end - start));
    return hr_text_check(value);
}

static int take_line(struct parser *parser, const char *line, const char *end)
{
    size_t indent = strspn(line, SPACES);
    const char *start = line + indent;
    end = without_last_spaces(start, end);
    if (start == end || *start == '#' || *start == ';') {
        return 0;
    }
    if (parser->entry != NULL && indent > parser->indent) {
        return continue_entry(parser, start, end);
    }
    parser->indent = indent;
    const char *bracket = *start == '[' ? memrchr(start, ']', (size_t)(end - start)) : NULL;
    return bracket != NULL && bracket > start + 1 ? start_section(parser, start + 1, bracket)
                                                  : start_entry(parser, start, end);
}

int hr_ini_parse(struct hr_ini *ini, const char *text)
{
    struct parser parser = {.ini = ini};
    int rc = 0;
    while (rc == 0 && *text != '\0') {
        const char *end = text + strcspn(text, "\r\n");
        parser.line_number++;
        rc = take_line(&parser, text, end);
        text = end + (*end == '\r');
        text += *text == '\n';
    }
    return rc;
}

void hr_ini_clear(struct hr_ini *ini)
{
    const struct entry *entries = ini->entries.items;
    for (size_t i = 0; i < ini->entries.count; i++) {
        free(entries[i].key);
        free(entries[i].value.data);
    }
    free(ini->entries.items);
    hr_array_free_kept(&ini->sections);
}

const char *hr_ini_value(const struct hr_ini *ini, const char *section, const char *key)
{
    if (section == NULL) {
        return NULL;
    }
    const struct entry *entry = find_entry(ini, section, key);
    entry = entry != NULL ? entry : find_entry(ini, DEFAULTS, key);
    return entry != NULL ? entry->value.data : NULL;
}

bool hr_ini_mentions(const struct hr_ini *ini, const char *section, const char *key,
                     const char *word)
{
    const struct entry *entries = ini->entries.items;
    for (size_t i = 0; section != NULL && i < ini->entries.count; i++) {
        bool is_in_section =
            strcmp(entries[i].section, section) == 0 || strcmp(entries[i].section, DEFAULTS) == 0;
        if (is_in_section && (key == NULL || strcmp(entries[i].key, key) == 0) &&
            strcasestr(entries[i].value.data, word) != NULL) {
            return true;
        }
    }
    return false;
}

/* Here a key keeps its case, and of two the last counts. */
const char *hr_ini_nested_value(const char *block, const char *key)
{
    const char *found = NULL;
    for (const char *line = block; line != NULL && *line == '\n'; line = strchr(line, '\n')) {
        line++;
        const char *sign = hr_starts_with(line, key) ? line + strlen(key) : "";
        sign += strspn(sign, SPACES);
        found = *sign == '=' ? sign + 1 + strspn(sign + 1, SPACES) : found;
    }
    return found;
}
