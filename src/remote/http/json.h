/* Reads the JSON of the stores' replies. */
#ifndef HR_REMOTE_HTTP_JSON_H
#define HR_REMOTE_HTTP_JSON_H

#include <json-c/json.h>
#include <string.h>

/* NULL for any other value, and for a string with a zero byte. */
static inline const char *hr_json_string(json_object *value)
{
    const char *text =
        json_object_is_type(value, json_type_string) ? json_object_get_string(value) : NULL;
    return text != NULL && strlen(text) == (size_t)json_object_get_string_len(value) ? text : NULL;
}

/* The same for a member. */
static inline const char *hr_json_string_in(json_object *parent, const char *name)
{
    return hr_json_string(json_object_object_get(parent, name));
}

#endif
