"""Infrastructure for numba kernels: compilation, caching, SIMD arithmetic and linear algebra."""
