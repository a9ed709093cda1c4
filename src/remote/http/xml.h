/* Reads the XML of the stores' replies, in place. It knows no namespaces and no DTDs. */
#ifndef HR_REMOTE_HTTP_XML_H
#define HR_REMOTE_HTTP_XML_H

#include "base/text.h"

/* A whole document, or an element's content. It points into text that ends in a zero. */
struct hr_xml {
    const char *start;
    const char *end;
    const char *tag; /* the element's start tag, or NULL for a document */
};

/* NULL counts as empty. */
struct hr_xml hr_xml_of(const char *text);

/* Finds the first element of that name, at any depth. One that is cut short is not found. */
bool hr_xml_find(struct hr_xml within, const char *name, struct hr_xml *element);

/* The same, and moves the start of `rest` past the element. */
bool hr_xml_next(struct hr_xml *rest, const char *name, struct hr_xml *element);

/* Whether the first element of that name holds just `value`, apart from spaces around it. */
bool hr_xml_holds(struct hr_xml within, const char *name, const char *value);

/* Whether the element has an attribute with that name and value, as in Encoded="true". */
bool hr_xml_has_attribute(struct hr_xml element, const char *name, const char *value);

/* Replaces `text` with the element's. Errors: -EPROTO for a bad reference, and -ENOMEM. */
int hr_xml_decode(struct hr_xml element, struct hr_text *text);

/* Finds and decodes. Without such an element it gives -EPROTO, and leaves `text` empty. */
int hr_xml_read(struct hr_xml within, const char *name, struct hr_text *text);

/* The same for a whole number below 2^63. */
int hr_xml_read_number(struct hr_xml within, const char *name, uint64_t *number);

#endif
