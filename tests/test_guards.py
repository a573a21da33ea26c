"""Rules that hold on every path: through fitting, design, evaluation, the studies and the commands."""

import numpy as np

from spectra._scenes import whole_digest


def test_a_scene_is_known_by_every_sample_and_not_by_its_type_or_layout():
    values = np.random.default_rng(0).random((256, 6, 5), dtype=np.float32)
    values[3, 1, :2] = np.nan, 0
    other = np.asfortranarray(values, dtype=float)
    other[3, 1, :2] *= -1
    assert whole_digest(other) == whole_digest(values) != whole_digest(values.reshape(6, 256, 5))
    other[1, 1, 1] = 0
    assert whole_digest(other) != whole_digest(values)
