import pytest

from penhold.errors import InputError
from penhold.spec.chip import load_chip
from tests.support.transfers import DDR4_FILE

DDR4 = DDR4_FILE.read_text()


@pytest.mark.parametrize(
    ("chip", "settings", "gib", "gb_per_s"),
    [
        ("edge", [], 32, 50.794),
        ("edge", ["dram.size=256GiB"], 256, 50.794),
        ("edge", ["dram.device=LPDDR5-6400", "dram.channels=4"], 8, 51.2),
        ("edge", ["dram.device=lpddr4_2400", "dram.channels=3"], 24, 3 * 19.277),
        ("edge", ["dram.device=ddr5_4800"], 16, 38.462),
        ("edge", ["dram.device=lpddr5x_8533", "dram.channels=4"], 8, 68.23),
        ("edge", ["dram.device=gddr6_14000", "dram.channels=16"], 16, 449.12),
        ("server", [], 32, 1024),
        ("server", ["dram.device=hbm3"], 32, 1638.4),
    ],
)
def test_capacity_and_bandwidth_come_from_the_device(chip, settings, gib, gb_per_s):
    dram = load_chip(chip, settings).dram
    assert dram.size_bytes == gib << 30
    assert dram.peak_bytes_per_s == pytest.approx(gb_per_s * 1e9, rel=1e-4)


def test_a_users_file_is_a_device_and_edits_to_it_show(tmp_path):
    path = tmp_path / "Mine.toml"
    for clock_ns in 0.5, 1.0:
        path.write_text(DDR4.replace("tCK_ns = 0.63", f"tCK_ns = {clock_ns}"))
        dram = load_chip("edge", {"dram.device": str(path)}).dram
        assert dram.peak_bytes_per_s == pytest.approx(2 * 16e9 / clock_ns)


@pytest.mark.parametrize(
    ("setting", "message"),
    [
        ("dram.device=ddr9", "no DRAM device 'ddr9'; give ddr4_3200, ddr5_4800"),
        ("dram.device=absent.toml", "does not exist"),
        ("dram.interleave=96", "power of two"),
        ("dram.interleave=32", "at least one burst"),
        ("dram.size=64", "as in 64GiB"),
    ],
)
def test_impossible_settings_are_refused(setting, message):
    with pytest.raises(InputError, match=message):
        load_chip("edge", [setting])


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("tRP = 22\n", "", "tRP"),
        ("tRP = 22", "tRP = 22\ntXYZ = 1", "tXYZ"),
        ("tRP = 22", "tRP = 13.75", "timing.tRP"),
        ("tRAS = 52", "tRAS = 5", "tRAS must"),
        ("tREFI = 12480", "tREFI = 600", "tREFI"),
        ("tRP = 22", "tRP = 22\ntRFCpb = 200\ntRREFD = 2000", "tRREFD leaves"),
        ("bank_groups = 4", "bank_groups = 3", "power of two"),
        ("bank_groups = 4", "bank_groups = 16", "64 banks at most"),
        ('"rank", ', "", "address_order"),
        ("format = 1", "format = 2", "format"),
        ("[timing]", "[timing", "not a DRAM device file"),
    ],
)
def test_a_broken_device_file_is_refused_with_the_cause(tmp_path, old, new, message):
    path = tmp_path / "broken.toml"
    path.write_text(DDR4.replace(old, new))
    with pytest.raises(InputError, match=message):
        load_chip("edge", {"dram.device": str(path)})
