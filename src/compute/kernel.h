/* For the file that makes the host's half of a .cu file. Include it before that. */
#ifndef HR_COMPUTE_KERNEL_H
#define HR_COMPUTE_KERNEL_H

#define HR_ON_HOST

#include "compute/queue.h"
#include "compute/team.cuh"

#endif
