/*
 * One thread that watches the fences of all submitted runs, so that a long kernel ties up no
 * worker and no staging memory. It sleeps while there are none.
 */
#ifndef HR_ENGINE_WATCHER_H
#define HR_ENGINE_WATCHER_H

#include "engine/run.h"

/* The watcher's own. It must last until the run's job has retired. */
struct hr_watched {
    struct hr_list link;
    struct hr_run *run;
    struct hr_job_group lone_group; /* for the job of a run that was stopped meanwhile */
};

/* Makes sure that the thread exists. */
int hr_watcher_start(void);

/* Posts the run's job once its call's streams clear, or the call is stopped. */
void hr_watcher_add(struct hr_watched *watched, struct hr_run *run);

#endif
