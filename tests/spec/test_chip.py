import pytest

from penhold.errors import InputError
from penhold.spec.chip import load_chip


def test_edge_is_the_chip_that_the_targets_refer_to():
    chip = load_chip()
    assert (chip.array.rows, chip.array.cols, chip.array.accumulator_rows) == (32, 32, 1024)
    assert (chip.ccu.cycle_ps, chip.vector.lanes, chip.dma.bytes_per_cycle) == (1000, 32, 64)
    assert (chip.l1.size, chip.sram.size, chip.dram.size_bytes) == (2**19, 2**23, 2**35)
    assert (chip.sram.banks, chip.pcie.gen, chip.pcie.lanes) == (16, 4, 4)


@pytest.mark.parametrize("text", ["262144", "256KiB", "256 kb", "0.25M", "'256k'"])
def test_sizes_take_units(text):
    assert load_chip("edge", [f" L1.Size = {text}"]).l1.size == 256 * 1024


def test_a_file_changes_its_base_and_settings_change_the_file(tmp_path):
    path = tmp_path / "mine.toml"
    path.write_bytes('\ufeffbase = "Tiny"\r\n[Array]\r\nRows = 4\r\ncols = 5\r\n'.encode())
    chip = load_chip(path, {"array.cols": 6})
    assert (chip.name, chip.array.rows, chip.array.cols, chip.vector.lanes) == ("mine", 4, 6, 8)


@pytest.mark.parametrize(
    ("setting", "message"),
    [
        ("array.row=8", "nearest are array.rows"),
        ("array.rows", "KEY=VALUE"),
        ("array.rows=0", "from 1 to 1,024"),
        ("vector.groups=3", "give a divisor of vector.lanes"),
        ("array.rows=2.5", "whole number"),
        ("pcie.lanes=3", "one of 1, 2, 4, 8, 16"),
        ("l1.size=big", "256KiB"),
    ],
)
def test_bad_settings_name_the_remedy(setting, message):
    with pytest.raises(InputError, match=message):
        load_chip("edge", [setting])
