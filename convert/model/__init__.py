"""The model between two layouts, and running it: the decoder, generation, devices and CPU kernels."""
