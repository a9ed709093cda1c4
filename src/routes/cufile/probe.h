/*
 * Keeps a transfer out of cuFile's compatibility mode. On a mount that is not known yet, one task
 * goes through cuFile alone, and its evidence decides the route of the rest.
 */
#ifndef HR_ROUTES_CUFILE_PROBE_H
#define HR_ROUTES_CUFILE_PROBE_H

#include "engine/transfer.h"

/*
 * For a plan with cuFile's chunks: makes cuFile ready for them, or returns HR_GDS_DECLINED. In
 * both cases a probe may have moved some of the transfer's bytes, which later plans leave out.
 */
int hr_gds_start(struct hr_transfer *transfer);

#endif
