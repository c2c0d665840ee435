"""The table of compiled primitives, their SIMD implementations, and the tracing of user functions."""
