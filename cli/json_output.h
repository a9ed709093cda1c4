/* Builds the commands' JSON with json-c. NULL is JSON's null. Lack of memory ends the command. */
#ifndef HEADRACE_CLI_JSON_OUTPUT_H
#define HEADRACE_CLI_JSON_OUTPUT_H

#include <json-c/json.h>

#include "cli.h"

json_object *new_object(void);
json_object *new_array(void);
json_object *new_boolean(bool value);
json_object *new_string(const char *text);
json_object *new_string_of_size(const char *text, size_t size);
json_object *new_count(uint64_t count);

/* Keeps the digits as formatted. json-c would print 17, and before 0.14 it has no uint64_t. */
json_object *new_number(const char *format, ...) __attribute__((format(printf, 1, 2)));

/* These take over the value, and return it. */
json_object *put(json_object *object, const char *key, json_object *value);
json_object *append(json_object *array, json_object *value);

void put_routes(json_object *object, const uint64_t routes[HR_MAX_ROUTES]);
void put_reasons(json_object *object, const char reasons[][HR_REASON_MAX], size_t count);

/* A report's bytes, seconds, routes and reasons. */
void put_report(json_object *object, const hr_report *report);

/* Prints the value on one line, followed by `end`, and frees it. */
void print_json(json_object *value, const char *end);

#endif
