"""Keeping small matrix products on one thread."""

from threadpoolctl import threadpool_limits


def one_blas_thread() -> threadpool_limits:
    """Stop BLAS's threads, which gain nothing on small matrices and wait for each other on a busy machine."""
    return threadpool_limits(1, user_api="blas")
