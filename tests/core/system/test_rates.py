from llamascope.core.system import figures


def test_a_rate_is_written_in_the_unit_that_suits_it():
    assert [figures.flop_rate(gflop_s) for gflop_s in (0.00119, 2.5, 999.9, 51_000, None)] == [
        "1.19 MFLOP/s",
        "2.50 GFLOP/s",
        "1.00 TFLOP/s",
        "51.0 TFLOP/s",
        "–",
    ]
    assert [figures.bandwidth(gb_s) for gb_s in (0.512, 4200, float("inf"))] == ["512 MB/s", "4.20 TB/s", "–"]
