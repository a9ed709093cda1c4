/* What AWS's variables and profile files say. No metadata service is ever asked. */
#ifndef HR_REMOTE_AWS_H
#define HR_REMOTE_AWS_H

#include "remote/access.h"

/* Gives the options that are unset their values from there: the region and the endpoint. */
int hr_aws_complete(hr_remote *access);

/* A key source's fetch, whose data is an hr_remote. Finding no keys is no failure. */
bool hr_aws_fetch_keys(void *access, hr_credentials *keys);

#endif
