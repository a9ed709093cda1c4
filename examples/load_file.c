/* Reads a file into the GPU, or the host if there is none, and prints the routes that it took. */
#include <inttypes.h>
#include <stdio.h>

#include <headrace/io.h>

int main(int argc, char **argv)
{
    if (argc != 2) {
        fprintf(stderr, "usage: %s FILE\n", argv[0]);
        return 2;
    }
    hr_file *file = NULL;
    hr_buffer *buffer = NULL; /* memory from cudaMalloc, or from anywhere, does as well */
    hr_report report = HR_REPORT_INIT;
    uint64_t size;
    int device;

    bool failed = hr_open(argv[1], "r", &file) < 0 || hr_file_size(file, &size) < 0 ||
                  hr_device_parse(NULL, &device) < 0 ||
                  hr_buffer_alloc(device, size, &buffer) < 0 ||
                  hr_read(file, hr_buffer_data(buffer), size, 0, NULL, &report) < 0;
    if (failed) {
        fprintf(stderr, "%s\n", hr_last_error()->message);
    }
    for (int route = 0; route < HR_MAX_ROUTES; route++) {
        if (report.routes[route] > 0) {
            printf("%s: %" PRIu64 " bytes\n", hr_route_name(route), report.routes[route]);
        }
    }
    hr_buffer_free(buffer);
    hr_close(file);
    return failed;
}
