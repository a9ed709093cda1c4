/*
 * A process at one of its limits. The loader and libcurl report that as something else: a library
 * that is missing, a name that does not resolve, certificates that cannot be read.
 */
#ifndef HR_BASE_SHORTAGE_H
#define HR_BASE_SHORTAGE_H

/* For after a failure. Gives -EMFILE, -ENFILE or -ENOMEM, with `symptom` in the cause, or else 0.
 */
int hr_blame_shortage(const char *symptom);

#endif
