"""Small calibrations in the layout of imec's XML."""

import numpy as np

POINTS = np.arange(400.0, 701, 5)
PEAKS = [435, 475, 525, 565, 605, 655]
RESPONSES = 0.3 / (1 + ((POINTS[:, None] - PEAKS) / 5) ** 2)


def imec_xml(*, old=False, offset=(0, 0), cell=1):
    """Return a 2×3 mosaic, its bands listed backwards, behind a filter that passes half the light."""

    def numbers(name, values):
        listed = (", " if old else " ").join(f"{value:.6g}" for value in values)
        return f'<{name} nr_elements="{len(values)}"' + (f">{listed}</{name}>" if old else f' values="{listed}" />')

    bands = [f'<band index="{n}">{numbers("response", RESPONSES[:, n])}</band>' for n in reversed(range(6))]
    return f"""<?xml version="1.0" encoding="utf-8"?>
<sensor_calibration version="3">
<sensor_info><bit_depth>10</bit_depth><full_well_capacity_e>9000</full_well_capacity_e></sensor_info>
<filter_info><calibration_info>{numbers("sample_points_nm", POINTS)}</calibration_info>
<filter_zones><filter_zone layout="MOSAIC">
<filter_area><offset_x>{offset[1]}</offset_x><offset_y>{offset[0]}</offset_y></filter_area>
<pattern_width>3</pattern_width><pattern_height>2</pattern_height>
<filter_width>{cell}</filter_width><filter_height>{cell}</filter_height>
<bands>{"".join(bands)}</bands></filter_zone></filter_zones></filter_info>
<system_info><optical_components><optical_component>
{numbers("sample_points_nm", [300, 900])}{numbers("response", [0.5, 0.5])}
</optical_component></optical_components></system_info>
</sensor_calibration>
"""
