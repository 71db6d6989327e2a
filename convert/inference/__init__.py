"""Running a model: the shared decoder, streamed weights, devices and CPU kernels."""
