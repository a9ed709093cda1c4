/*
 * One thread that watches the fences of all submitted transfers, so that a long kernel ties up no
 * worker and no staging memory. It sleeps while there are none.
 */
#ifndef HR_ENGINE_WATCHER_H
#define HR_ENGINE_WATCHER_H

#include "engine/transfer.h"

/* Makes sure that the thread exists. */
int hr_watcher_start(void);

/* Posts the transfer's job once its fence clears, or retires it if it is stopped before that. */
void hr_watcher_add(struct hr_transfer *transfer);

#endif
