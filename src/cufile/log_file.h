/*
 * Keeps cuFile's log in memory, where it litters no folder and can say why a call failed. A user
 * who has configured that log in any way keeps it as configured.
 */
#ifndef HR_CUFILE_LOG_FILE_H
#define HR_CUFILE_LOG_FILE_H

#include <stddef.h>

#include "cufile/config.h"

/* Call these around the first cuFileDriverOpen, which is when cuFile picks its log. */
void hr_cufile_log_redirect(const struct hr_cufile_config *config);
void hr_cufile_log_restore(void);

/*
 * Call these around a cuFile call, which one thread at a time may do. `complaint` gets the first
 * error that was logged in between, or "".
 */
void hr_cufile_log_begin(void);
void hr_cufile_log_end(char *complaint, size_t capacity);

/* Passes new lines to the log callback and frees their memory. */
void hr_cufile_log_flush(void);

#endif
