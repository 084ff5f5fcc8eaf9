"""The arrays that hold a windowed stream, shared by the kernels and by Python."""
