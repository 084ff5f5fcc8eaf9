"""Slow reference implementations of the estimator's kernels."""

import itertools

import numpy as np


def compute_log_determinant(rows):
    return np.linalg.slogdet(np.atleast_2d(np.cov(rows.T)))[1]


def compute_squared_distances(rows, training_rows):
    centered = rows - training_rows.mean(axis=0)
    precision = np.linalg.inv(np.atleast_2d(np.cov(training_rows.T)))
    return (centered @ precision * centered).sum(axis=1)


def run_c_step(rows, subset, subset_size):
    squared_distances = compute_squared_distances(rows, rows[subset])
    return np.sort(np.argsort(squared_distances, kind="stable")[:subset_size])


def find_best_subset(rows, subset_size):
    subsets = map(list, itertools.combinations(range(len(rows)), subset_size))
    return min(subsets, key=lambda subset: compute_log_determinant(rows[subset]))
