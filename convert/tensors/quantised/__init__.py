"""GGUF's quantised encodings. numba is imported only once one of them has work to do."""
